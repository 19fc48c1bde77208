//! The data behind the console. `tests/peers/console.rs` has the tests in a browser.

use muster_client::{NodeSpec, Registration};
use muster_harness::Server;
use serde_json::json;

use crate::{ADMIN, cluster, column, guarded, token_for};

#[tokio::test]
async fn tables_events_and_findings_show_a_token_only_what_it_may_read() {
    let (cluster, admin) = guarded(cluster(1)).await;
    admin.register_node(NodeSpec::new("vault-host").id("n").secret("n")).await.unwrap();
    let failing = |name: &str| {
        Registration::new(name, format!("{name}-1")).node("n").job("shop").failure("refused")
    };
    admin.with_token("n").register([failing("web"), failing("vault")]).await.unwrap();
    admin.register([Registration::new("web", "web-2").job("shop-2")]).await.unwrap();
    let narrow = token_for(&admin, "narrow", "service web { policy = read }").await;

    for path in [
        "rows?table=instances",
        "rows?table=instances&node=n",
        "rows?table=instances&module=shop",
        "rows?table=services",
        "events?node=n",
        "events?module=shop",
        "overview",
    ] {
        let read = async |token| {
            cluster[0].get(&format!("/ui/{path}")).token(token).send().await.json().to_string()
        };
        assert!(read(ADMIN).await.contains("vault"), "{path}");
        let seen = read(&narrow).await;
        assert!(seen.contains("web") && !seen.contains("vault"), "{path}: {seen}");
    }
    let on_host = async |token| {
        cluster[0]
            .get("/ui/rows?table=instances&search=vault-host")
            .token(token)
            .send()
            .await
            .json()["Total"]
            .take()
    };
    assert_eq!([on_host(ADMIN).await, on_host(&narrow).await], [2, 0]);
    for (query, ids, health) in [
        ("", json!(["web-1", "web-2"]), [1, 0, 1]),
        ("service=web&failing", json!(["web-1"]), [1, 0, 1]),
        ("service=web&search=WEB-2", json!(["web-2"]), [1, 0, 1]),
        ("module=shop", json!(["web-1"]), [0, 0, 1]),
    ] {
        let page = cluster[0]
            .get(&format!("/ui/rows?table=instances&{query}"))
            .token(&narrow)
            .send()
            .await
            .json();
        assert_eq!(
            (json!(column(&page["Rows"], "ID")), &page["Health"]),
            (ids, &json!(health)),
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_server_that_restarts_without_a_quorum_still_shows_why() {
    let mut cluster = cluster(3).start().await;
    cluster.servers.iter_mut().for_each(Server::kill);
    cluster[0].start();
    cluster[0].health_says(503, "No cluster leader").await;
    let overview = cluster[0].get("/ui/overview?stale").send().await.json();
    assert_eq!(overview["Findings"][0]["Check"], "quorum");
}
