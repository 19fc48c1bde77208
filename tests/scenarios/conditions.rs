//! Writes of an instance that name the index which it must have.

use serde_json::json;

use crate::{cluster, one_row};

#[tokio::test]
async fn a_write_with_cas_needs_the_index_that_reads_show() {
    let cluster = cluster(1).start().await;
    let server = &cluster[0];
    let put = |cas: &str, port| {
        server.put(&format!("/v1/services?cas={cas}")).json(one_row("web", "a", port)).send()
    };
    let shown = async || server.get("/v1/service/web").send().await.json()[0].clone();

    put("5", 80).await.assert_error(409, "conflict", "does not exist");
    assert_eq!(put("0", 80).await.status, 200);
    let first = shown().await["ModifyIndex"].to_string();
    put("0", 81).await.assert_error(409, "conflict", &format!("has ModifyIndex {first}"));
    assert_eq!(put(&first, 82).await.status, 200);
    put(&first, 83).await.assert_error(409, "conflict", "cas: ");
    let delete = server.delete(&format!("/v1/service/web/a?cas={first}"));
    delete.send().await.assert_error(409, "conflict", "cas: ");
    for malformed in ["", "-1", "x"] {
        put(malformed, 84).await.assert_error(400, "invalid", "cas: ");
    }
    let rows = ["a", "b"].map(|id| json!({"ServiceName": "web", "ID": id}));
    let two = server.put("/v1/services?cas=0").json(json!({"Services": rows}));
    two.send().await.assert_error(400, "invalid", "cas: is for one instance");
    assert_eq!(shown().await["Port"], 82);

    // A restore raises the index that reads show.
    let backup = server.get("/v1/operator/snapshot").send().await.body;
    server.put("/v1/operator/snapshot").body(backup).send().await.json();
    let restored = shown().await["ModifyIndex"].to_string();
    let refused =
        cluster.cli(&["service", "register", "web", "--id", "a", "--if-index", "0"]).await;
    assert!(String::from_utf8_lossy(&refused.stderr).contains(&restored), "{refused:?}");
    cluster.cli_ok(&["service", "delete", "a", "--if-index", &restored]).await;
    assert!(shown().await.is_null());
}
