//! Tokens across regions.

use futures::future::join_all;
use muster_client::{Client, ModuleSpec, NodeSpec, PolicySpec, Reason, TokenSpec, query};
use muster_harness::{Builder, Regions, eventually, require};

use crate::regions::west_says;
use crate::{ADMIN, cluster, rows, uid};

/// With clients of both that may do everything. Nothing is replicated until the token is set.
async fn guarded(secondary: Builder) -> (Regions, Client, Client) {
    let primary =
        cluster(1).switch("--acl").flag("--log", "info,muster_server::pipeline::regions=debug");
    let regions = Regions::start(primary, secondary.switch("--acl")).await;
    let [east, west] =
        [&regions.primary, &regions.secondary].map(|region| region.client().with_token(ADMIN));
    regions.primary.client().bootstrap(Some(ADMIN)).await.unwrap();
    east.put_policy(PolicySpec::new(
        "web",
        "service web { policy = write } module m { policy = write }",
    ))
    .await
    .unwrap();
    (regions, east, west)
}

#[tokio::test]
async fn a_thousand_requests_with_a_token_that_is_not_replicated_make_one_call() {
    let (regions, east, west) = guarded(cluster(1)).await;
    let made = east.create_token(TokenSpec::client().policy("web").global()).await.unwrap();
    let elsewhere = east.create_token(TokenSpec::client().policy("web")).await.unwrap();
    let calls = || regions.primary[0].log().matches("resolved a secret").count();
    for (secret, is_known, calls_by_then) in
        [(&made.secret, true, 1), (&elsewhere.secret, false, 2)]
    {
        let client = west.with_token(secret);
        let answers = join_all((0..1000).map(|_| client.read(query::Service::named("web")))).await;
        let expected = (!is_known).then_some(Reason::Denied);
        assert!(
            answers.into_iter().all(|answer| answer.err().map(|error| error.reason()) == expected)
        );
        assert_eq!(calls(), calls_by_then);
    }
    let visitor = west.with_token(&made.secret);
    visitor.register(rows("web", 1)).await.unwrap();
    assert_eq!(visitor.register(rows("db", 1)).await.unwrap_err().reason(), Reason::Denied);
    west_says(&west, "--replication-token-file must hold a management token").await;

    // Replication never brings this token, and yet its end is noticed.
    let mut watch = visitor.watch(query::Service::named("web"));
    watch.next().await.unwrap();
    east.delete_token(&made.token.accessor_id).await.unwrap();
    regions.set_replication_token(ADMIN);
    assert_eq!(watch.next().await.unwrap_err().reason(), Reason::Denied);
}

#[tokio::test]
async fn a_revocation_in_the_primary_ends_a_watch_and_local_tokens_stay_local() {
    let (regions, east, west) = guarded(cluster(1)).await;
    regions.set_replication_token(ADMIN);
    let global = west.create_token(TokenSpec::client().policy("web").global()).await.unwrap();
    let local = west.create_token(TokenSpec::management()).await.unwrap();
    let accessors =
        async |client: &Client| client.read(query::Tokens::all()).await.unwrap().value.len();
    assert_eq!([accessors(&east).await, accessors(&west).await], [2, 3]);

    let here = west.with_token(&local.secret);
    for denied in [
        here.ensure_identity("a").await.map(drop),
        here.delete_token(&global.token.accessor_id).await.map(drop),
    ] {
        assert!(denied.unwrap_err().message().ends_with("needs a global token"));
    }
    assert_eq!(here.with_region("east").status().await.unwrap_err().reason(), Reason::Denied);
    let manifest = r#"{"resources": [{"id": "c", "type": "container", "image": "i", "identity": {"user": "run"}}]}"#;
    let author = west.with_token(&global.secret);
    assert_eq!(
        author.put_module(ModuleSpec::new("other", manifest)).await.unwrap_err().reason(),
        Reason::Denied
    );
    author.put_module(ModuleSpec::new("m", manifest)).await.unwrap();
    assert_eq!(uid(&east, "m").await, 50_000);

    let mut watch = author.watch(query::Service::named("web"));
    watch.next().await.unwrap();
    east.delete_token(&global.token.accessor_id).await.unwrap();
    assert_eq!(watch.next().await.unwrap_err().reason(), Reason::Denied);
    west.delete_token(&local.token.accessor_id).await.unwrap();
}

#[tokio::test]
async fn the_down_policy_decides_about_global_tokens_alone() {
    let cut_off = async |policy: &str| {
        let (regions, _, west) =
            guarded(cluster(1).flag("--down-policy", policy).flag("--down-after", "4s")).await;
        regions.set_replication_token(ADMIN);
        let local =
            west.with_token(&west.create_token(TokenSpec::management()).await.unwrap().secret);
        eventually("the global token", async || {
            require(local.read(query::Tokens::all()).await.unwrap().value, |all| all.len() == 2)
        })
        .await;
        let mut watch = west.watch(query::Nodes::all());
        watch.next().await.unwrap();
        regions.cut();
        eventually("a long lag", async || {
            require(west_says(&local, "region").await.lag_ms, |lag| *lag > Some(4500))
        })
        .await;

        // An agent's first read is with a secret that is nobody's yet.
        assert_eq!(
            west.with_token("new").read(query::Nodes::all()).await.unwrap_err().reason(),
            Reason::Denied
        );
        local.register_node(NodeSpec::new("n").secret("new")).await.unwrap();
        let seen = (watch.next().await.map(drop), west.register(rows("web", 1)).await.map(drop));
        regions.heal();
        eventually("the global token again", async || west.register(rows("web", 1)).await).await;
        [seen.0, seen.1].map(|result| result.err().map(|error| error.reason()))
    };
    assert_eq!(
        tokio::join!(cut_off("extend-cache"), cut_off("deny")),
        ([None; 2], [Some(Reason::Denied); 2])
    );
}

#[tokio::test]
async fn a_primary_without_acls_makes_no_write_for_a_secondary_with_them() {
    let regions = Regions::start(cluster(1), cluster(1).switch("--acl")).await;
    let write = regions.secondary[0].put("/v1/namespace/prod").body("{}");
    write.send().await.assert_error(503, "not_applied", "runs with --acl; give it to both");
}

#[tokio::test]
async fn the_primarys_local_tokens_neither_act_nor_change_through_a_secondary() {
    let (regions, east, west) = guarded(cluster(1)).await;
    regions.set_replication_token(ADMIN);
    let local = east.create_token(TokenSpec::management()).await.unwrap();
    let acting =
        west.with_token(&local.secret).put_policy(PolicySpec::new("p", "operator = read")).await;
    assert_eq!(acting.unwrap_err().reason(), Reason::Denied);
    let deleting = west.delete_token(&local.token.accessor_id).await;
    assert_eq!(deleting.unwrap_err().reason(), Reason::Denied);
}
