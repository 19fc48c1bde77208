use muster_client::query;
use muster_harness::{Host, eventually, require};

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
    has(nomad(&["node", "status"]).await, "host-7 <none> false eligible ready");
    has(nomad(&["node", "status", "-verbose", &row.node_id[..8]]).await, "os.name = linux");
    cluster.cli_ok(&["node", "drain", "host-7"]).await;
    has(nomad(&["node", "status"]).await, "host-7 <none> true ineligible ready");
    has(nomad(&["node", "status", &row.node_id]).await, "Name = host-7");

    cluster.cli_ok(&["node", "drain", "host-7", "--disable"]).await;
    nomad(&["service", "delete", "web", &row.id]).await;
    assert_eq!(instances().await, []);
}
