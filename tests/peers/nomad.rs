use std::process::Command;

use muster_client::query;
use muster_harness::{Builder, Host, eventually, require};

use crate::{cluster, command, words};

#[tokio::test]
async fn its_command_line_shows_services_members_and_nodes() {
    let cluster = cluster(3).await;
    let host = Host::new(&cluster, "host-7");
    host.configure("[[service]]\nname = 'web'\nport = 8080\ntags = ['http']");
    let agent = host.start_agent(&cluster, &[]);
    let instances =
        async || cluster.client().read(query::Service::named("web")).await.unwrap().value.instances;
    let row =
        eventually("the instance", async || require(instances().await, |rows| rows.len() == 1))
            .await
            .remove(0);
    agent.stop().await;
    let nomad = async |args: &[&str]| {
        let mut nomad = command("nomad", &cluster);
        nomad.args(args).env("NOMAD_ADDR", format!("http://{}", cluster[0].http));
        words(nomad).await
    };
    let has =
        |printed: String, part: &str| assert!(printed.contains(part), "{printed:?} lacks {part:?}");

    has(nomad(&["service", "list"]).await, "web [http]");
    has(nomad(&["service", "info", "web"]).await, "127.0.0.1:8080 [http]");
    has(nomad(&["service", "info", "-verbose", "web"]).await, &format!("ID = {}", row.id));
    let members = nomad(&["server", "members"]).await;
    assert_eq!(
        (members.matches("alive").count(), members.matches("true").count()),
        (3, 1),
        "{members}"
    );
    has(nomad(&["operator", "raft", "list-peers"]).await, "leader");
    let health = nomad(&["operator", "autopilot", "health"]).await;
    has(health.clone(), "Healthy: true");
    has(health, "FailureTolerance: 1");
    has(nomad(&["node", "status"]).await, "host-7 <none> false eligible ready");
    has(nomad(&["node", "status", "-verbose", &row.node_id[..8]]).await, "os.name = linux");
    for change in ["-enable", "-disable"] {
        let mut drain = command("nomad", &cluster);
        drain.args(["node", "drain", change, "-yes", &row.node_id]);
        let refused =
            drain.env("NOMAD_ADDR", format!("http://{}", cluster[0].http)).output().unwrap();
        assert!(
            String::from_utf8_lossy(&refused.stderr).contains("`muster node drain"),
            "{refused:?}"
        );
    }
    cluster.cli_ok(&["node", "drain", "host-7"]).await;
    has(nomad(&["node", "status"]).await, "host-7 <none> true ineligible ready");
    has(nomad(&["node", "status", &row.node_id]).await, "Name = host-7");

    let mut save = command("nomad", &cluster);
    save.args(["operator", "snapshot", "save", "nomad.snap"])
        .env("NOMAD_ADDR", format!("http://{}", cluster[0].http));
    assert!(!save.output().unwrap().status.success());
    let metrics = cluster[0].get("/v1/metrics").send().await;
    has(metrics.text().into(), "\nmuster_last_backup_timestamp_seconds 0\n");
    has(nomad(&["node", "status", "-filter", "Drain == true"]).await, "host-7");
    assert!(!nomad(&["node", "status", "-filter", r#"Status == "down""#]).await.contains("host-7"));

    cluster.cli_ok(&["node", "drain", "host-7", "--disable"]).await;
    nomad(&["service", "delete", "web", &row.id]).await;
    assert_eq!(instances().await, []);
}

#[tokio::test]
async fn its_command_line_manages_tokens_roles_and_policies() {
    let cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).switch("--acl").start().await;
    let address = format!("http://{}", cluster[cluster.follower().await].http);
    let nomad = |token: &str, line: &str| {
        let mut nomad = command("nomad", &cluster);
        nomad.args(line.split(' ')).env("NOMAD_ADDR", &address).env("NOMAD_TOKEN", token);
        nomad
    };
    let value = |printed: &str, name: &str| {
        printed.split(&format!("{name} = ")).nth(1).unwrap().split(' ').next().unwrap().to_owned()
    };
    let refusal =
        |mut command: Command| String::from_utf8(command.output().unwrap().stderr).unwrap();

    let admin = value(&words(nomad("", "acl bootstrap")).await, "Secret ID");
    assert!(refusal(nomad("", "acl bootstrap")).contains("already done (reset index: "));
    std::fs::write(
        cluster.dir().join("read.hcl"),
        "namespace \"default\" {\n  policy = \"read\"\n}\n",
    )
    .unwrap();
    words(nomad(&admin, "acl policy apply -description readers read read.hcl")).await;
    let role = value(&words(nomad(&admin, "acl role create -name team -policy read")).await, "ID");
    let made =
        words(nomad(&admin, "acl token create -name ci -policy read -role-name team -ttl 1h"))
            .await;
    let (accessor, secret) = (value(&made, "Accessor ID"), value(&made, "Secret ID"));
    for (token, line, shown) in [
        (&secret, "acl token self", &*accessor),
        (&secret, "service list", "No service registrations"),
        (&admin, "acl policy list", "read readers"),
        (&admin, "acl policy info read", "policy = \"read\""),
        (&admin, "acl role list", "team"),
        (&admin, &format!("acl role update -description shop {role}"), "Description = shop"),
        (&admin, "acl role info -by-name team", &role),
        (&admin, &format!("acl token update -name renamed {accessor}"), "Name = renamed"),
        (&admin, "acl token list", "renamed client"),
        (&admin, &format!("acl token info {accessor}"), "team"),
        (&admin, &format!("acl role delete {role}"), "deleted"),
        (&admin, "acl policy delete read", "deleted"),
        (&admin, &format!("acl token delete {accessor}"), "deleted"),
    ] {
        let printed = words(nomad(token, line)).await;
        assert!(printed.contains(shown), "{line}: {printed}");
    }
    assert!(refusal(nomad(&secret, "service list")).contains("Permission denied"));
}
