//! Schemathesis sends requests that it makes from the OpenAPI description, and holds each answer against it.

use muster_harness::{Builder, Cluster};
use serde_json::json;

use crate::{command, installed};

/// The description gives a request's shape. Whether its values make sense is for the server to say, so
/// the checks that expect every well-formed request to succeed are left out.
const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";
const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/schemathesis.toml");

/// Makes one of everything under the name `web`, which is the description's example for a path.
async fn fill(cluster: &Cluster, token: &str) {
    let check = json!({"ID": "http", "Status": "warning"});
    let manifest = json!({"accesses": [{"id": "media", "path": "/tank"}], "resources": [
        {"id": "app", "type": "container", "image": "i", "identity": {"user": "run"}, "volumes": ["${access:media}:/m"]}]});
    let instance = |name| json!({"ServiceName": name, "ID": name, "NodeID": "web", "Address": "10.0.0.1", "Checks": [check]});
    for (path, secret, body) in [
        ("namespace/web", token, json!({})),
        (
            "nodes",
            token,
            json!({"Name": "web", "ID": "web", "SecretID": "s", "Contract": 5, "Checks": [check], "Report": {}}),
        ),
        ("module/web", token, manifest),
        ("node/web/module/web", token, json!({})),
        ("initializer/web", token, json!({"Rules": [{"Names": ["held"]}]})),
        ("services", "s", json!({"Services": [instance("web"), instance("held")]})),
        ("acl/policy/web", token, json!({"Rules": ""})),
        (
            "acl/role",
            token,
            json!({"Name": "web", "Policies": [{"Name": "web"}], "ServiceIdentities": [{"ServiceName": "web"}]}),
        ),
        ("acl/token", token, json!({"Roles": [{"Name": "web"}], "ExpirationTTL": "1h"})),
    ] {
        cluster[0].put(&format!("/v1/{path}")).token(secret).json(body).send().await.json();
    }
}

#[tokio::test]
async fn every_answer_is_as_described_and_none_is_a_failure_of_the_server() {
    let server =
        Builder::new(env!("CARGO_BIN_EXE_muster"), 1).switch("--acl").flag("--heartbeat-ttl", "1h");
    let cluster = server.start().await;
    let token = cluster.client().bootstrap(None).await.unwrap().secret;
    fill(&cluster, &token).await;
    // The reads come first, while there is something to read.
    for selection in ["--include-method", "--exclude-method"] {
        let mut run = command(&installed("SCHEMATHESIS_PROGRAM"), &cluster);
        run.args([
            "--config-file",
            CONFIG,
            "run",
            &format!("http://{}/v1/openapi.json", cluster[0].http),
        ]);
        run.args([
            "--header",
            &format!("X-Muster-Token: {token}"),
            "--checks",
            CHECKS,
            selection,
            "GET",
        ]);
        run.args(["--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "1"]);
        // Its answer has no end.
        run.args(["--exclude-path", "/v1/event/stream", "--generation-database", "none"]);
        let output = tokio::process::Command::from(run).output().await.unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
        println!("{report}");
    }
    cluster.healthy().await;
}
