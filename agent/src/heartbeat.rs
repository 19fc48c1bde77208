//! Heartbeats.

use std::convert::Infallible;
use std::pin::pin;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::connection::{Connection, is_outage};
use crate::reporter::Reporter;

pub(crate) async fn keep_sending(
    connection: &Connection<'_>,
    reporter: &Reporter<'_>,
) -> Infallible {
    let node = connection.node();
    let mut retry = connection.retry("a heartbeat failed");
    let mut heard_at = None::<Instant>;
    let mut index = 0;
    loop {
        if heard_at.is_none_or(|at| at.elapsed() > connection.heartbeat_ttl()) {
            hold_back_while_down(connection, reporter).await;
        }
        let sent = Instant::now();
        match connection.heartbeat_client().heartbeat(&node.id, &node.session).await {
            Ok(heard) => {
                if retry.succeeded() {
                    tracing::info!("heartbeats get through again");
                }
                if std::mem::replace(&mut index, heard.index) != heard.index {
                    reporter.look_again();
                }
                heard_at = Some(sent);
                connection.note_heartbeat_ttl(heard.heartbeat_ttl);
                // The jitter spreads a fleet that an election has lined up.
                let interval = connection.heartbeat_ttl() / 3;
                sleep_until(sent + connection.shorten(interval, interval / 5)).await;
            }
            Err(error) => {
                let error = if is_outage(&error) {
                    connection.explain(error).await
                } else {
                    reporter.look_again();
                    error
                };
                sleep(retry.after(&error, connection.heartbeat_ttl() / 5)).await;
            }
        }
    }
}

/// A heartbeat brings a down node's instances back, so they must be right first. A node that is ready
/// must not wait for a slow report, or it would go down meanwhile.
async fn hold_back_while_down(connection: &Connection<'_>, reporter: &Reporter<'_>) {
    let mut caught_up = pin!(reporter.caught_up());
    while timeout(connection.heartbeat_ttl() / 5, &mut caught_up).await.is_err() {
        if reporter.has_seen_ready_within(connection.heartbeat_ttl() / 2) {
            return;
        }
    }
}
