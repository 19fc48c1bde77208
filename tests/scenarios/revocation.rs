//! Rights that end, or begin, while a caller is waiting.

use std::time::Duration;

use muster_client::{
    Client, EventFilter, NodeSpec, PolicySpec, Reason, RoleSpec, TokenSpec, query,
};
use muster_harness::{PATIENCE, Server};
use tokio::time::timeout;

use crate::{cluster, guarded, rows, token_for};

const READ: &str = "namespace default { policy = read }";

/// Waits on `web` in every way, and expects each wait to end in a denial once `revoke` has run.
async fn is_cut_off(server: &Server, secret: &str, revoke: impl Future) {
    let client = server.client().with_token(secret);
    let mut watch = client.watch(query::Service::named("web"));
    let (index, mut stale) = (
        watch.next().await.unwrap().index,
        client.stale().watch(query::Services::in_namespace("default")),
    );
    let newest = stale.next().await.unwrap().index;
    let mut events =
        client.events(EventFilter::in_namespace("default").topic("Service").after(newest));
    let blocked =
        tokio::spawn(server.get(&format!("/v1/service/web?index={index}")).token(secret).send());
    let stream = server
        .get(&format!("/v1/event/stream?topic=Service&index={}", newest + 1))
        .token(secret)
        .lines()
        .await;

    let waits = async { tokio::join!(watch.next(), stale.next(), events.next(), revoke) };
    let (watched, stale, event, _) = timeout(PATIENCE, waits).await.unwrap();
    for error in [watched.unwrap_err(), stale.unwrap_err(), event.unwrap_err()] {
        assert_eq!(error.reason(), Reason::Denied);
    }
    timeout(PATIENCE, blocked).await.unwrap().unwrap().assert_error(
        403,
        "denied",
        "Permission denied",
    );
    let rest = stream.rest().await.replace("{}\n", "");
    assert!(
        rest.starts_with(r#"{"Error":"Permission denied"#) && rest.lines().count() == 1,
        "{rest}"
    );
}

#[tokio::test]
async fn every_kind_of_revocation_ends_every_kind_of_wait_and_nothing_later_is_shown() {
    let (cluster, admin) = guarded(cluster(3)).await;
    let follower = &cluster[cluster.follower().await];
    let issue = async |spec| {
        admin
            .create_token(spec)
            .await
            .map(|issued| (issued.token.accessor_id, issued.secret))
            .unwrap()
    };
    // Without a write, only the revocation itself can wake the waiters.
    for (round, then_writes) in [false, true].into_iter().enumerate() {
        let after = async |revoked: Result<u64, muster_client::Error>| {
            let index = revoked.unwrap();
            if then_writes {
                admin.register(rows("web", 1).map(|row| row.port(index as u16))).await.unwrap();
            }
        };
        admin.put_policy(PolicySpec::new("read", READ)).await.unwrap();
        let role =
            admin.put_role(RoleSpec::new(format!("role-{round}")).policy("read")).await.unwrap();

        let (accessor, secret) = issue(TokenSpec::client().policy("read")).await;
        is_cut_off(follower, &secret, async { after(admin.delete_token(&accessor).await).await })
            .await;

        let (accessor, secret) = issue(TokenSpec::client().role(&role.name)).await;
        let without_role = async {
            admin.update_token(&accessor, TokenSpec::client()).await.map(|token| token.modify_index)
        };
        is_cut_off(follower, &secret, async { after(without_role.await).await }).await;

        let (_, secret) = issue(TokenSpec::client().role(&role.name)).await;
        is_cut_off(follower, &secret, async { after(admin.delete_role(&role.id).await).await })
            .await;

        let (_, secret) = issue(TokenSpec::client().policy("read")).await;
        let edited = async {
            admin.put_policy(PolicySpec::new("read", "")).await.map(|policy| policy.modify_index)
        };
        is_cut_off(follower, &secret, async { after(edited.await).await }).await;

        let node = admin.register_node(NodeSpec::new("host")).await.unwrap();
        is_cut_off(follower, &node.secret, async {
            after(admin.delete_node(&node.id).await).await
        })
        .await;

        admin.put_policy(PolicySpec::new("anonymous", READ)).await.unwrap();
        is_cut_off(follower, "", async { after(admin.delete_policy("anonymous").await).await })
            .await;
    }
    admin.put_policy(PolicySpec::new("read", READ)).await.unwrap();
    let (_, secret) = issue(TokenSpec::client().policy("read").ttl(Duration::from_secs(6))).await;
    is_cut_off(follower, &secret, async {}).await;
}

#[tokio::test]
async fn a_filtered_list_shows_each_caller_its_part_and_wakes_on_a_new_grant() {
    let (cluster, admin) = guarded(cluster(1)).await;
    admin.register(rows("web", 1).chain(rows("db", 1))).await.unwrap();
    let (web, db) = (
        token_for(&admin, "web", "service web { policy = read }").await,
        token_for(&admin, "db", "service db { policy = read }").await,
    );
    // Encoded answers are shared, and must not be shared across callers.
    for path in ["/v1/services?namespace=*", "/v1/sd/prometheus"] {
        for (secret, shown, hidden) in [(&web, "\"web\"", "db"), (&db, "\"db\"", "web")] {
            let text = cluster[0].get(path).token(secret).send().await.json().to_string();
            assert!(text.contains(shown) && !text.contains(hidden), "{text}");
        }
    }
    let client = admin.with_token(&web);
    let mut events = client.events(EventFilter::in_namespace("*").after(0));
    assert_eq!(events.next().await.unwrap().events.len(), 1);

    let mut listed = client.watch(query::Services::in_namespace("*"));
    assert_eq!(listed.next().await.unwrap().value.len(), 1);
    let (woken, granted) = tokio::join!(
        timeout(PATIENCE, listed.next()),
        admin.put_policy(PolicySpec::new("web", READ))
    );
    let woken = woken.unwrap().unwrap();
    assert_eq!((woken.value.len(), woken.index), (2, granted.unwrap().modify_index));
}

#[tokio::test]
async fn a_server_that_may_be_behind_denies_no_token_that_it_has_not_heard_of() {
    let (cluster, _) = guarded(cluster(3).relayed()).await;
    let deposed = cluster.leader().await;
    cluster.network.partition(&[deposed], &[0, 1, 2]);
    let majority = cluster[(deposed + 1) % 3].client().with_token(crate::ADMIN);
    let secret = majority.create_token(TokenSpec::management()).await.unwrap().secret;

    let there: Client = cluster[deposed].client().with_token(&secret).with_timeout(Duration::ZERO);
    let (stale, web) = (there.stale(), query::Service::named("web"));
    let (write, read, status) =
        tokio::join!(there.register(rows("web", 1)), stale.read(web.clone()), there.status());
    for error in [write.unwrap_err(), read.unwrap_err(), status.unwrap_err()] {
        assert_eq!(error.reason(), Reason::NotApplied, "{error}");
    }
    assert!(stale.with_token(crate::ADMIN).read(web).await.is_ok());
}
