//! What the operator knows of each server's membership, and which losses the cluster can bear.

use std::rc::Rc;
use std::time::Duration;

use muster_client::Reason;
use tokio::time::sleep;

use super::fleet::Fleet;
use super::server::Server;
use super::until;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It is no member, and does not run.
    Spare,
    /// It may or may not have a vote yet.
    Joining,
    Voter,
    /// Its disk was wiped. Its former self may still hold a vote, and its new self may not yet.
    Replacing,
    /// Its removal has been asked for.
    Leaving,
}

/// Whether a region keeps a majority of sound disks if it loses `lost` more and `removed` voters.
pub(super) fn can_bear(fleet: &Fleet, site: usize, lost: usize, removed: usize) -> bool {
    let count = |test: fn(&Server) -> bool| fleet.servers_of(site).filter(|s| test(s)).count();
    let voters = count(|server| matches!(server.role.get(), Role::Voter | Role::Replacing));
    let unsound =
        count(|server| server.role.get() == Role::Replacing || server.may_be_damaged.get());
    voters >= 3 + removed && 2 * (unsound + lost) < voters - removed
}

/// Makes a server a [`Role::Voter`] once it says that it is one, and no change of members is under way.
pub(super) async fn confirm_votes(fleet: Rc<Fleet>, server: Rc<Server>) {
    let client = fleet.client_of_server(&server).with_timeout(Duration::ZERO);
    loop {
        until(|| matches!(server.role.get(), Role::Joining | Role::Replacing)).await;
        let wipes = server.wipes.get();
        // The leader looks for the server to remove only in a membership that is committed.
        let is_settled = async || {
            client.remove_server("0").await.is_err_and(|error| error.reason() == Reason::NotFound)
        };
        if client.check_health().await.is_ok() && is_settled().await && server.wipes.get() == wipes
        {
            fleet.timeline().note("operator", format_args!("sees that {} votes", server.host.name));
            server.role.set(Role::Voter);
        }
        sleep(Duration::from_millis(250)).await;
    }
}
