//! Machines that die, return, are copied, reinstalled and renamed.

use std::process::Command;
use std::time::Duration;

use muster_client::{EventFilter, EventKind, NodeStatus, Subject, query};
use muster_harness::{Host, Signal, eventually, require};

use crate::{cluster, node_is, services, shows};

#[tokio::test]
async fn a_dead_nodes_instances_leave_with_it_though_the_leader_dies_and_only_the_living_return() {
    let mut cluster = cluster(3).flag("--heartbeat-ttl", "3s").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&services(&["a", "b", "c"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["a", "b", "c"]).await;

    let leader = cluster.leader().await;
    drop(agent);
    // The last heartbeat was up to a second before, so this is about when the node times out.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    cluster[leader].kill();
    let down = node_is(&client, "host", NodeStatus::Down).await.modify_index;
    for server in cluster.running() {
        for path in ["services", "service/a", "service/b", "service/c"] {
            let reply = server.get(&format!("/v1/{path}")).settle().await;
            assert_eq!((reply.json(), reply.index()), (serde_json::json!([]), down), "{path}");
        }
    }

    host.configure(&services(&["b"]));
    let _agent = host.start_agent(&cluster, &[]);
    let mut events = client.events(EventFilter::in_namespace("*").topic("Service").after(down));
    let returned = loop {
        let mut frame = events.next().await.unwrap().events;
        frame.retain(|event| event.kind() == EventKind::ServiceRegistration);
        if !frame.is_empty() {
            break frame;
        }
    };
    assert!(
        matches!(&returned[..], [one] if matches!(&one.subject, Some(Subject::Instance(row)) if row.service_name == "b")),
        "{returned:?}"
    );
    assert_eq!(
        client
            .read(query::Instances::in_namespace("*").including_critical())
            .await
            .unwrap()
            .value
            .len(),
        1
    );
}

#[tokio::test]
async fn an_agent_from_a_copied_directory_is_reported_and_overwrites_nothing() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "6s").start().await;
    let (client, host, clone) =
        (cluster.client(), Host::new(&cluster, "host"), Host::new(&cluster, "clone"));
    host.configure(&services(&["web"]));
    clone.configure(&services(&["other"]));
    let _agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;
    let index = client.status().await.unwrap().index;

    assert!(
        Command::new("cp")
            .arg("-a")
            .args([&host.data_dir, &clone.data_dir])
            .status()
            .unwrap()
            .success()
    );
    let stopped = clone.start_agent(&cluster, &["--leave-on-stop"]);
    stopped.says(1, "another agent runs as node").await;
    stopped.stop().await;
    let mut duplicate = clone.start_agent(&cluster, &["--leave-on-stop"]);
    assert_eq!(duplicate.exit().await.code(), Some(4));
    assert!(duplicate.log().contains("this data directory is a copy"));
    assert_eq!(client.status().await.unwrap().index, index);
}

#[tokio::test]
async fn a_reboot_resumes_the_node_and_a_reinstalled_host_takes_over_its_name() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&services(&["old"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["old"]).await;
    let first = node_is(&client, "host", NodeStatus::Ready).await;

    // A new lock file gives a new session, as a new boot does.
    drop(agent);
    std::fs::rename(host.data_dir.join("lock"), host.data_dir.join("old-lock")).unwrap();
    host.configure(&services(&["rebooted"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["rebooted"]).await;
    let second = node_is(&client, "host", NodeStatus::Ready).await;
    assert!(second.id == first.id && second.session != first.session);

    drop(agent);
    std::fs::remove_dir_all(&host.data_dir).unwrap();
    host.configure(&services(&["new"]));
    let _agent = host.start_agent(&cluster, &[]);
    shows(&client, &["new"]).await;
    let nodes = client.read(query::Nodes::all()).await.unwrap().value;
    assert!(
        matches!(&nodes[..], [node] if node.name == "host" && node.id != first.id),
        "{nodes:?}"
    );
}

#[tokio::test]
async fn a_renamed_host_keeps_its_instances() {
    let cluster = cluster(1).start().await;
    let (client, mut host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&services(&["web"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["web"]).await;
    let before = client.read(query::Service::named("web")).await.unwrap();

    agent.stop().await;
    host.name = "renamed".into();
    let _agent = host.start_agent(&cluster, &[]);
    node_is(&client, "renamed", NodeStatus::Ready).await;
    let after = client.read(query::Service::named("web")).await.unwrap();
    assert_eq!((after.value, after.index), (before.value, before.index));
}

#[tokio::test]
async fn a_rebooted_agent_does_not_take_a_leaders_pause_for_a_living_rival() {
    let cluster = cluster(1).flag("--heartbeat-ttl", "3s").start().await;
    let (client, host) = (cluster.client(), Host::new(&cluster, "host"));
    host.configure(&services(&["old"]));
    let agent = host.start_agent(&cluster, &[]);
    shows(&client, &["old"]).await;

    drop(agent);
    std::fs::rename(host.data_dir.join("lock"), host.data_dir.join("old-lock")).unwrap();
    host.configure(&services(&["new"]));
    let agent = host.start_agent(&cluster, &[]);
    eventually("a word on the node", async || {
        require(agent.log(), |log| log.contains("another agent") || log.contains("registered"))
    })
    .await;
    cluster[0].signal(Signal::STOP);
    tokio::time::sleep(Duration::from_secs(6)).await;
    cluster[0].signal(Signal::CONT);
    shows(&client, &["new"]).await;
}
