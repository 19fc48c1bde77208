//! Headers, and the parameters that stand for them.

use muster_harness::Request;
use serde_json::json;

use crate::{ADMIN, cluster, guarded, steady};

#[tokio::test]
async fn an_authorization_that_cannot_be_read_is_a_wrong_secret_and_not_none() {
    let (cluster, _) = guarded(cluster(1)).await;
    let targets = || cluster[0].get("/v1/sd/prometheus?namespace=*");
    for value in [ADMIN, "Bearer", "Basic YTpi", &format!("Token {ADMIN}")] {
        assert_eq!(targets().header("Authorization", value).send().await.status, 403, "{value}");
    }
    let behind_proxy = targets().header("Authorization", "Basic YTpi").token(ADMIN);
    assert_eq!(behind_proxy.send().await.json(), json!([]));
}

#[tokio::test]
async fn without_access_control_any_authorization_passes() {
    let cluster = steady(1).await;
    let write = cluster[0].put("/v1/identity/web").header("Authorization", "Basic YTpi");
    assert_eq!(write.send().await.json()["UID"], 50_000);
}

#[tokio::test]
async fn nomads_idempotency_token_is_an_idempotency_key() {
    let cluster = steady(1).await;
    let created = async |query: &str| {
        cluster[0].put(&format!("/v1/identity/web{query}")).send().await.json()["Created"] == true
    };
    assert!(created("?idempotency_token=once").await);
    assert!(created("?idempotency_token=once").await);
    assert!(!created("?idempotency_token=other").await);
    let unfit = cluster[0].put("/v1/identity/db?idempotency_token=a%0Ab").send().await;
    unfit.assert_error(400, "invalid", "idempotency_token");
}

#[tokio::test]
async fn the_event_stream_asks_nginx_not_to_buffer_it() {
    let cluster = steady(1).await;
    let reply = cluster[0].get("/v1/event/stream").head().await;
    assert_eq!(reply.header("x-accel-buffering"), Some("no"));
}

#[tokio::test]
async fn what_only_nomad_accepts_is_read_or_is_refused_with_its_cause() {
    let cluster = steady(1).await;
    let server = &cluster[0];
    server
        .put("/v1/namespace")
        .json(json!({"name": "shop", "description": "d"}))
        .send()
        .await
        .json();
    assert_eq!(server.get("/v1/namespace/shop").send().await.json()["Description"], "d");
    for (row, cause) in [
        (json!({"id": "a"}), "did you mean \"ID\""),
        (json!({"Address": null}), "Address: invalid type: null"),
    ] {
        let write = server.put("/v1/services").json(json!({"Services": [row]}));
        write.send().await.assert_error(400, "invalid", cause);
    }
}

#[tokio::test]
async fn a_page_of_another_site_can_write_through_no_listener() {
    let cluster = cluster(1).with_consul().start().await;
    let server = &cluster[0];
    let writes = [
        server.request("POST", "/v1/identity/web"),
        Request::new(&server.consul.0, "PUT", "/v1/kv/a"),
    ];
    for write in &writes {
        let refused = write.clone().header("Origin", "http://shop.example").send().await;
        refused.assert_error(403, "denied", "another site");
    }
    assert_eq!(server.get("/v1/identities").send().await.json(), json!([]));
    let own_page = writes[0].clone().header("Origin", &format!("http://{}", server.http));
    assert_eq!(own_page.send().await.json()["UID"], 50_000);
}
