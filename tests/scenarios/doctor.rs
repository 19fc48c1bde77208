//! `muster doctor` on real faults. The limits of each check are tested beside its code.

use muster_client::{CheckStatus, HealthCheck, NodeSpec, PoolSpec, Registration};
use muster_harness::{Cluster, eventually, require};
use serde_json::{Value, json};

use crate::{ADMIN, cluster, column, guarded, steady, token_for};

/// Waits until the report has all of `words`, and returns the exit code.
async fn reports(cluster: &Cluster, args: &[&str], words: &[&str]) -> i32 {
    let (_, code) = eventually(&format!("{words:?}"), async || {
        let output = cluster.cli(&[&["doctor"], args].concat()).await;
        let seen = (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap());
        require(seen, |(report, _)| words.iter().all(|part| report.contains(part)))
    })
    .await;
    code
}

#[tokio::test]
async fn it_follows_a_cluster_from_health_to_the_loss_of_its_quorum() {
    let mut cluster = steady(3).await;
    assert_eq!(
        reports(&cluster, &[], &["warning: No server that answers knows of a backup"]).await,
        0
    );
    cluster.cli_ok(&["snapshot", "save", "muster.backup"]).await;
    assert_eq!(reports(&cluster, &[], &["Nothing is wrong"]).await, 0);

    let client = cluster.client();
    client.put_pool(PoolSpec::new("small").range(2000..=2000)).await.unwrap();
    cluster.cli_ok(&["identity", "ensure", "last", "--pool", "small"]).await;
    let check = HealthCheck::new("http", CheckStatus::Critical, "refused\nsecond line");
    client.register([Registration::new("web", "web-1").check(check)]).await.unwrap();
    let host = json!({"Name": "shelf", "Report": {"Problems": ["uid 50000 is taken"]}});
    cluster[0].put("/v1/nodes").json(host).send().await.json();
    let follower = cluster.follower().await;
    cluster[follower].kill();
    let expected = [
        "survives no further failure",
        &format!("Server s{follower} does not answer"),
        "`muster pool extend small LOW-HIGH`",
        "Host shelf has failed: uid 50000 is taken",
        "Service web has 0 of 1 instances passing. web-1: check \"http\" is critical: refused\n",
    ];
    assert_eq!(reports(&cluster, &[], &expected).await, 4);
    let findings: Value =
        serde_json::from_slice(&cluster.cli(&["doctor", "--json"]).await.stdout).unwrap();
    // On a busy machine, a second server may be found to lag.
    let mut checks = column(&findings, "Check");
    checks.dedup();
    assert_eq!(checks[..5], ["tolerance", "server", "pool", "host", "service"]);

    let leader = cluster.leader().await;
    cluster[leader].kill();
    assert_eq!(reports(&cluster, &[], &["knows no leader", "reaches 1 of 3 voters"]).await, 4);
}

#[tokio::test]
async fn it_finds_dns_without_a_token_and_says_what_a_token_could_not_check() {
    let (cluster, admin) = guarded(cluster(1).with_dns()).await;
    admin.register_node(NodeSpec::new("n")).await.unwrap();
    assert_eq!(
        reports(&cluster, &["--token", ADMIN], &["DNS on server s0", "--dns-token-file"]).await,
        4
    );
    let narrow = token_for(&admin, "narrow", "operator { policy = read }").await;
    reports(&cluster, &["--token", &narrow], &["may not read the nodes, services, modules"]).await;
    // Lists that such tokens may ask for come back empty.
    for (name, rules, unread) in
        [("a", "module_prefix \"\"", "services."), ("b", "namespace \"*\"", "modules.")]
    {
        let rules = format!(
            "operator {{ policy = read }} node {{ policy = read }} {rules} {{ policy = read }}"
        );
        let token = token_for(&admin, name, &rules).await;
        reports(&cluster, &["--token", &token], &[&format!("may not read the {unread}")]).await;
    }
    assert_eq!(cluster.cli(&["doctor"]).await.status.code(), Some(5));
}

#[tokio::test]
async fn other_commands_say_what_they_leave_out_or_cannot_find() {
    let cluster = steady(1).await;
    cluster.client().register([Registration::new("web", "w").failure("refused")]).await.unwrap();
    cluster.client().register_node(NodeSpec::new("n")).await.unwrap();
    for (args, words) in [
        (&["service", "list"][..], "no passing instance: 1; --health any"),
        (
            &["module", "assign", "wiki", "n"],
            "there is no module \"wiki\"; see `muster module list`",
        ),
    ] {
        let said = String::from_utf8(cluster.cli(args).await.stderr).unwrap();
        assert!(said.contains(words), "{said}");
    }
}
