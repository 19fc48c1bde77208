//! The command line, as a person and as a script use it.

use std::process::Stdio;

use muster_harness::Cluster;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{column, rows, steady};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

async fn run(cluster: &Cluster, line: &str) -> String {
    cluster.cli_ok(&words(line)).await
}

async fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&run(cluster, &format!("{line} --json")).await).unwrap()
}

async fn assert_fails(cluster: &Cluster, line: &str, code: i32, message: &str) {
    let output = cluster.cli(&words(line)).await;
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(code), "{line}: {stderr}");
    assert!(stderr.contains(message), "{line}: {stderr}");
}

#[tokio::test]
async fn identities_and_pools() {
    let cluster = steady(1).await;
    assert_eq!(run(&cluster, "identity ensure web --format uid").await, "50000\n");
    assert_eq!(
        run(&cluster, "identity ensure db --uid 50007 --format env").await,
        "PUID=50007\nPGID=50007\n"
    );
    assert_eq!(json(&cluster, "identity ensure web").await["Created"], false);
    run(&cluster, "pool create batch 70000-70000 --prefix job-").await;
    run(&cluster, "pool create batch 70000-70000").await;
    assert_fails(&cluster, "pool create batch 70000-70009", 4, "muster pool extend").await;
    assert_fails(&cluster, "pool resume default --next 50001", 4, "db has 50007").await;
    assert_fails(&cluster, "pool resume default --next 59999", 4, "is not fenced").await;
    run(&cluster, "identity ensure a --pool batch").await;
    assert_fails(&cluster, "identity ensure b --pool batch", 4, "muster pool extend").await;
    assert!(
        run(&cluster, "pool extend batch 80000-80009")
            .await
            .contains("70000-70000, 80000-80009  1 of 11  80000")
    );
    run(&cluster, "identity delete db").await;
    assert_eq!(
        run(&cluster, "identity export sysusers").await,
        "u mesh-web 50000\nu job-a 70000\n"
    );
    let expected = "NAME  UID    ACCOUNT   POOL     STATE
web   50000  mesh-web  default  active
db    50007  mesh-db   default  retired
a     70000  job-a     batch    active
";
    assert_eq!(run(&cluster, "identity list").await, expected);
    for (command, path) in [
        ("identity list", "identities"),
        ("pool list", "pools"),
        ("identity show db", "identity/db"),
    ] {
        assert_eq!(
            json(&cluster, command).await,
            cluster[0].get(&format!("/v1/{path}")).send().await.json()
        );
    }
    assert_fails(&cluster, "identity show nobody", 3, "no identity \"nobody\"").await;
    assert_fails(&cluster, "identity ensure Web", 2, "lower-case").await;
}

#[tokio::test]
async fn services_namespaces_and_nodes() {
    let cluster = steady(1).await;
    run(&cluster, "namespace apply prod --description live").await;
    let node = json(&cluster, "node register host --id n1 --attribute os=linux").await;
    let register =
        "service register web --id w1 --port 80 --tag a\u{1b}[2J\n --meta k=v --node n1 -n prod";
    assert_fails(&cluster, register, 5, "that node's secret").await;
    run(&cluster, &format!("{register} --token {}", node["SecretID"].as_str().unwrap())).await;
    assert_eq!(
        run(&cluster, "service list -n *").await,
        "SERVICE  NAMESPACE  TAGS\nweb      prod       a\\u{1b}[2J\\n\n"
    );
    assert!(run(&cluster, "node show n1").await.contains("os  linux"));
    assert_fails(&cluster, "namespace delete prod", 4, "holds 1").await;
    run(&cluster, "node delete n1").await;
    run(&cluster, "namespace delete prod").await;
    assert_eq!(column(&json(&cluster, "namespace list").await, "Name"), ["default"]);

    let file = r#"{"Services": [{"ID": "a", "ServiceName": "db", "Port": 1}, {"ID": "b", "ServiceName": "db"}]}"#;
    std::fs::write(cluster.dir().join("rows.json"), file).unwrap();
    assert_eq!(
        run(&cluster, "service register --file rows.json").await,
        "registered 2 instances\n"
    );
    assert_eq!(
        column(&json(&cluster, "service show db --reverse --per-page 1").await, "ID"),
        ["b"]
    );
    assert_eq!(column(&json(&cluster, "service show db --filter Port==1").await, "ID"), ["a"]);
    run(&cluster, "service register sick --id s --failure refused").await;
    assert_fails(&cluster, "service show sick", 0, "--health any shows critical ones").await;
    let bad_rows: Vec<_> = (0..200)
        .map(|at| serde_json::json!({"ID": at.to_string(), "ServiceName": "a b"}))
        .collect();
    std::fs::write(
        cluster.dir().join("bad.json"),
        serde_json::json!({"Services": bad_rows}).to_string(),
    )
    .unwrap();
    assert_fails(&cluster, "service register --file bad.json", 2, "Services[199].ServiceName")
        .await;
    run(&cluster, "service delete a").await;
    assert_fails(&cluster, "service delete a", 3, "not found").await;
    assert_fails(&cluster, "service register --file none.json", 2, "cannot read none.json").await;
}

#[tokio::test]
async fn watch_prints_each_change_and_ends_quietly_when_its_reader_does() {
    let cluster = steady(1).await;
    let mut command =
        tokio::process::Command::from(cluster.command(&words("service show web --watch --json")));
    let mut watch =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "[]");
    cluster.client().register(rows("web", 1)).await.unwrap();
    assert!(lines.next_line().await.unwrap().unwrap().contains("\"web-0\""));
    drop(lines);
    let mut count = 1;
    muster_harness::eventually("the watch end", async || {
        count += 1;
        cluster.client().register(rows("web", count)).await.unwrap();
        watch.try_wait().unwrap().ok_or("it still runs")
    })
    .await;
    let output = watch.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[tokio::test]
async fn status_shows_who_is_down_and_fails_without_a_leader() {
    let mut cluster = crate::cluster(3).start().await;
    cluster[0].kill();
    let leader = cluster.leader().await;
    let report =
        run(&cluster, &format!("status --addr {},{}", cluster[0].rpc, cluster[leader].rpc)).await;
    let line = |at: usize| report.lines().find(|line| line.starts_with(&cluster[at].name)).unwrap();
    assert!(
        line(0).contains("0.2.0    unreachable") && line(leader).contains("leader"),
        "{report}"
    );

    cluster[1].kill();
    cluster[2].health_says(503, "No cluster leader").await;
    assert_fails(&cluster, "status", 6, "s2 knows no leader").await;
    cluster[2].kill();
    assert_fails(&cluster, "identity ensure web --timeout 100ms", 6, "no answer from 127.0.0.1")
        .await;
    assert_fails(&cluster, "status --addr http://127.0.0.1:1", 2, "is not HOST:PORT").await;
}

#[tokio::test]
async fn a_server_takes_its_flags_from_a_file_and_flags_and_variables_win() {
    let mut cluster = crate::cluster(1).plan();
    let file = cluster.dir().join("server.toml");
    std::fs::write(&file, "region = 'file'\ndatacenter = 'file'\nheartbeat_ttl = '1s'\nbootstrap_expect = 1\njoin = []").unwrap();
    cluster[0].set_flag("--bootstrap-expect", None);
    cluster[0].set_flag("--config", file.to_str());
    cluster[0].env.push(("MUSTER_DATACENTER", "variable".into()));
    cluster.start_all().await;
    let status = cluster.client().status().await.unwrap();
    assert_eq!(
        (&*status.region, &*status.servers[0].datacenter, status.heartbeat_ttl_ms),
        ("file", "variable", 3_600_000)
    );

    std::fs::write(
        &file,
        "name = 'a'\ndata_dir = 'a'\nheartbeat_ttl = '1ms'\njoin = ['a']\nhttp-addr = 'a:1'\nlog = 'warning'",
    )
    .unwrap();
    let refused = cluster.cli(&["server", "--config", "server.toml"]).await;
    let said = String::from_utf8_lossy(&refused.stderr);
    let starts = [
        "3: heartbeat_ttl: expected 1s to 24h",
        "4: join: \"a\" is not HOST:PORT",
        "5: http-addr: is no setting",
        "6: log: expected error, warn",
    ];
    assert_eq!((refused.status.code(), said.lines().count()), (Some(2), 4), "{said}");
    for (line, start) in said.lines().zip(starts) {
        assert!(line.starts_with(&format!("error: server.toml:{start}")), "{line}");
    }
}

#[tokio::test]
async fn it_names_nodes_and_says_why_an_instance_is_out_or_an_answer_is_empty() {
    let cluster = steady(1).await;
    let node = json(&cluster, "node register host-7").await;
    let [id, secret] = ["ID", "SecretID"].map(|field| node[field].as_str().unwrap());
    run(&cluster, &format!("service register web --id web-1 --node {id} --token {secret}")).await;
    run(&cluster, "service register web --id web-2 --port 80").await;
    run(&cluster, "service register db --id db-1").await;
    run(&cluster, "node drain host-7 --reason disk").await;

    for line in ["service show web --health critical", "service instances --health critical"] {
        let shown = run(&cluster, line).await;
        assert!(shown.contains("web-1  its node host-7 is drained: disk"), "{shown}");
        assert!(!shown.contains("web-2") && !shown.contains(id), "{shown}");
    }
    let listed = run(&cluster, "service list --health critical").await;
    assert!(listed.contains("web") && !listed.contains("db"), "{listed}");

    let none = "service show web --health critical --filter Port==80";
    assert_fails(&cluster, none, 0, "has instances, but none is as asked").await;
    assert_fails(&cluster, "service show wbe", 0, "there is no service \"wbe\"").await;
    run(&cluster, "service delete web-2").await;
    assert_fails(&cluster, "service show web", 0, "no instance of \"web\" is passing").await;
}
