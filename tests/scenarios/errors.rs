//! One table of refusals, through HTTP and gRPC, on the leader and on a follower.

use muster_client::{
    Claim, Client, Error, NamespaceSpec, NodeSpec, PoolSpec, Reason, Registration, query,
};
use muster_harness::{Cluster, Server};
use serde_json::{Value, json};

use crate::{one_row, rows, steady};

async fn furnished() -> Cluster {
    let cluster = steady(3).await;
    let client = cluster.client();
    client.put_namespace(NamespaceSpec::new("prod")).await.unwrap();
    client.register([Registration::new("web", "held").namespace("prod")]).await.unwrap();
    for id in ["n1", "n2"] {
        client
            .register_node(NodeSpec::new(id).id(id).secret(format!("{id}-secret")))
            .await
            .unwrap();
    }
    client
        .with_token("n1-secret")
        .register([Registration::new("db", "owned").node("n1")])
        .await
        .unwrap();
    client.put_pool(PoolSpec::new("tiny").range(2000..=2000)).await.unwrap();
    client.with_request_id("used").ensure_identity(Claim::new("taken").pool("tiny")).await.unwrap();
    cluster
}

async fn index(cluster: &Cluster) -> u64 {
    cluster[cluster.leader().await].client().status().await.unwrap().index
}

struct Both<'a> {
    server: &'a Server,
    client: Client,
    token: &'static str,
    request_id: &'static str,
}

impl<'a> Both<'a> {
    fn new(server: &'a Server, token: &'static str, request_id: &'static str) -> Self {
        Self {
            server,
            client: server.client().with_token(token).with_request_id(request_id),
            token,
            request_id,
        }
    }

    /// The same request in both forms gets the same reason and the same words.
    async fn refuse<T>(
        &self,
        (status, reason, words): (u16, Reason, &str),
        (route, body): (&str, Value),
        grpc: impl Future<Output = Result<T, Error>>,
    ) {
        let (method, path) = route.split_once(' ').unwrap();
        let request = self.server.request(method, path).header("X-Muster-Token", self.token);
        let request = request.header("Idempotency-Key", self.request_id);
        let reply = if body.is_null() { request } else { request.json(body) }.send().await;
        reply.assert_error(status, &reason.name(), words);
        assert_eq!(grpc.await.err(), Some(Error::new(reason, reply.text())), "{route}");
    }
}

#[rustfmt::skip]
async fn run_table(server: &Server) {
    use Reason::*;
    let (anyone, other_node, retry) = (Both::new(server, "", ""), Both::new(server, "n2-secret", ""), Both::new(server, "", "used"));
    let (c, none) = (&anyone.client, || Value::Null);
    let row = |mut fields: Value| {
        (fields["ID"], fields["ServiceName"]) = (json!("new"), json!("web"));
        ("PUT /v1/services", json!({"Services": [fields]}))
    };
    let new = || Registration::new("web", "new");
    let big = "x".repeat(70_000);

    anyone.refuse((400, Invalid, "at least one"), ("PUT /v1/services", json!({})), c.register([])).await;
    anyone.refuse((400, Invalid, "Services[0].Address"), row(json!({"Address": "0.0.0.0"})), c.register([new().address("0.0.0.0")])).await;
    anyone.refuse((400, Invalid, "Services[0].Namespace"), row(json!({"Namespace": "gone"})), c.register([new().namespace("gone")])).await;
    anyone.refuse((413, TooLarge, "the limit is 65536"), row(json!({"Tags": [big]})), c.register([new().tag(&big)])).await;
    anyone.refuse((403, Denied, "needs that node's secret"), row(json!({"NodeID": "n1"})), c.register([new().node("n1")])).await;
    anyone.refuse((403, Denied, "belongs to node"), ("PUT /v1/services", one_row("web", "owned", 1)), c.register([Registration::new("web", "owned")])).await;
    other_node.refuse((403, Denied, "needs that node's secret"), row(json!({"NodeID": "n1"})), other_node.client.register([new().node("n1")])).await;
    other_node.refuse((403, Denied, "or an operator"), ("DELETE /v1/service/db/owned", none()), other_node.client.deregister("", "owned")).await;
    anyone.refuse((404, NotFound, "service registration not found"), ("DELETE /v1/service/web/held", none()), c.deregister("", "held")).await;
    anyone.refuse((400, Invalid, "filter: \"Nope\""), ("GET /v1/service/web?filter=Nope==1", none()), c.read(query::Service::named("web").filter("Nope==1"))).await;

    anyone.refuse((400, Invalid, "Name: \"a b\""), ("POST /v1/namespace", json!({"Name": "a b"})), c.put_namespace(NamespaceSpec::new("a b"))).await;
    anyone.refuse((409, Conflict, "holds 1 instances"), ("DELETE /v1/namespace/prod", none()), c.delete_namespace("prod")).await;
    anyone.refuse((404, NotFound, "Namespace not found"), ("DELETE /v1/namespace/gone", none()), c.delete_namespace("gone")).await;
    anyone.refuse((403, Denied, "needs its secret"), ("PUT /v1/nodes", json!({"Name": "n1", "ID": "n1"})), c.register_node(NodeSpec::new("n1").id("n1"))).await;
    anyone.refuse((409, Conflict, "belongs to node n1"), ("PUT /v1/nodes", json!({"Name": "n1"})), c.register_node(NodeSpec::new("n1"))).await;
    anyone.refuse((404, NotFound, "node not found"), ("DELETE /v1/node/gone", none()), c.delete_node("gone")).await;

    anyone.refuse((400, Invalid, "lower-case"), ("PUT /v1/identity/Web", none()), c.ensure_identity("Web")).await;
    anyone.refuse((409, PoolExhausted, "muster pool extend"), ("PUT /v1/identity/x", json!({"Pool": "tiny"})), c.ensure_identity(Claim::new("x").pool("tiny"))).await;
    anyone.refuse((409, Conflict, "never given to another"), ("PUT /v1/identity/x", json!({"Pool": "tiny", "UID": 2000})), c.ensure_identity(Claim::new("x").pool("tiny").uid(2000))).await;
    anyone.refuse((400, Invalid, "not in pool"), ("PUT /v1/identity/x", json!({"UID": 0})), c.ensure_identity(Claim::new("x").uid(0))).await;
    anyone.refuse((404, NotFound, "identity not found"), ("DELETE /v1/identity/x", none()), c.retire_identity("x")).await;
    anyone.refuse((409, Conflict, "never shrinks"), ("PUT /v1/pool/default", json!({"Ranges": [{"Low": 50000, "High": 50001}]})), c.put_pool(PoolSpec::new("default").range(50_000..=50_001))).await;
    retry.refuse((409, Conflict, "another request"), ("PUT /v1/identity/bob", none()), retry.client.ensure_identity("bob")).await;
}

#[tokio::test]
async fn both_front_ends_refuse_alike_and_change_nothing() {
    let cluster = furnished().await;
    let before = index(&cluster).await;
    run_table(&cluster[cluster.leader().await]).await;
    run_table(&cluster[cluster.follower().await]).await;
    assert_eq!(index(&cluster).await, before);
}

#[tokio::test]
async fn a_bad_body_is_named_field_by_field() {
    let cluster = furnished().await;
    let (server, before) = (&cluster[cluster.follower().await], index(&cluster).await);
    let batch = json!({"Services": [
        {"ID": "good", "ServiceName": "web"},
        {"ID": "a", "ServiceName": "web", "Prot": 80, "Tags": "http"},
        {"ServiceName": "web", "Port": "80", "Namespace": "gone"},
    ]});
    let reply = server.put("/v1/services").json(batch).send().await;
    reply.assert_error(400, "invalid", "must be a whole number from 0 to 65535");
    let fields: Vec<&str> =
        reply.text().lines().map(|line| line.split(':').next().unwrap()).collect();
    let expected = ["[1].Prot", "[1].Tags", "[2].Port", "[2].ID", "[2].Namespace"];
    assert_eq!(fields, expected.map(|field| format!("Services{field}")));

    let cases: [(&str, &[u8], &str); 11] = [
        ("/v1/services", br#"{"Services": [["a", "web"]]}"#, "Services[0]: must be an object"),
        ("/v1/identity/a?uid=50007", b"", "no parameter \"uid\""),
        ("/v1/identities/import?dry-run", b"mesh-a:x:50000:50000:::", "no parameter \"dry-run\""),
        ("/v1/services", br#"{"Services": [{"ID": "a""#, "not valid JSON"),
        ("/v1/services", br#"[{"ID": "a"}]"#, "must be a JSON object"),
        ("/v1/services", br#"{"Services": [{"ID": "a", "ID": "b"}]}"#, "duplicate field `ID`"),
        ("/v1/services", b"{\"Services\": \"\xff\"}", "not UTF-8"),
        ("/v1/identity/a", br#"{"Uid": 50007}"#, "unknown field `Uid`"),
        ("/v1/identity/a", br#"{"UID": 4294967296}"#, "UID: must be a whole number"),
        ("/v1/identity/%ff", b"", "not UTF-8"),
        ("/v1/pool/p", br#"{"Ranges": [{"Low": 1000}]}"#, "Ranges[0]: missing field `High`"),
    ];
    for (path, body, words) in cases {
        server.put(path).body(body).send().await.assert_error(400, "invalid", words);
    }
    server.get("/v1/identities?format=xml").send().await.assert_error(400, "invalid", "format");
    server.get("/v1/nothing").send().await.assert_error(404, "not_found", "no route");
    server.delete("/v1/pools").send().await.assert_error(405, "wrong_method", "DELETE");
    server.put("/v1/identity/a?region=mars").send().await.assert_error(
        500,
        "unknown_region",
        "No path to region",
    );
    assert_eq!(index(&cluster).await, before);
}

#[tokio::test]
async fn thousands_of_problems_still_make_a_readable_error() {
    let cluster = steady(1).await;
    let error = cluster.client().register(rows("bad name", 5000)).await.unwrap_err();
    assert_eq!(error.reason(), Reason::Invalid);
    assert!(
        error.message().starts_with("Services[0].ServiceName")
            && error.message().contains("and more")
    );
}

#[tokio::test]
async fn a_generated_secret_is_shown_once_and_no_read_returns_it() {
    let cluster = steady(1).await;
    let server = &cluster[0];
    let register =
        server.put("/v1/nodes").header("Idempotency-Key", "k").json(json!({"Name": "host"}));
    let node = register.clone().send().await.json();
    let (id, secret) = (node["ID"].as_str().unwrap(), node["SecretID"].as_str().unwrap());
    register.send().await.assert_error(409, "conflict", id);

    let row = json!({"Services": [{"ID": "a", "ServiceName": "web", "NodeID": id}]});
    server
        .put("/v1/services")
        .header("Authorization", &format!("bearer {secret}"))
        .json(row)
        .send()
        .await
        .json();
    let read_back = server.get("/v1/service/web").send().await.json();
    let resend = server
        .put("/v1/services")
        .header("X-Nomad-Token", secret)
        .json(json!({"Services": read_back}));
    assert_eq!(resend.send().await.json()["Index"], read_back[0]["ModifyIndex"]);

    for path in ["/v1/nodes".into(), format!("/v1/node/{id}")] {
        let reply = server.get(&path).send().await;
        assert!(reply.text().contains(id) && !reply.text().contains(secret), "{}", reply.text());
    }
    let grep = std::process::Command::new("grep").args(["-rq", secret]).arg(cluster.dir()).status();
    assert_eq!(grep.unwrap().code(), Some(1), "the secret is in a data directory or a log");
}

#[tokio::test]
async fn a_write_that_cannot_be_taken_back_refuses_a_parameter_that_it_does_not_know() {
    let cluster = crate::steady(1).await;
    for (method, path) in [
        ("DELETE", "identity/a"),
        ("DELETE", "node/a"),
        ("DELETE", "node/a/module/a"),
        ("PUT", "node/a/folder"),
        ("PUT", "node/a/exempt"),
        ("PUT", "initializer/a/complete"),
    ] {
        let reply = cluster[0].request(method, &format!("/v1/{path}?dry_run")).send().await;
        reply.assert_error(400, "invalid", "no parameter \"dry_run\"");
    }
}
