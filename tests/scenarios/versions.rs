//! The version gate, with `--compat-version` standing in for an older release.

use muster_client::{Reason, Registration};
use muster_harness::Cluster;

use crate::{cluster, one_row, uid};

const REFUSAL: &str = "all servers should be running version 0.1.0 or later: s2 runs 0.0.9;";

async fn with_one_old_server() -> Cluster {
    let mut cluster = cluster(3).plan();
    cluster[2].set_flag("--compat-version", Some("0.0.9"));
    cluster.start_all().await;
    cluster
}

async fn assert_gated(cluster: &Cluster) {
    for server in cluster.running() {
        let reply = server.put("/v1/services").json(one_row("web", "a", 80)).settle().await;
        reply.assert_error(409, "version_gate", "--compat-version");
        assert!(reply.text().starts_with(REFUSAL), "{}", reply.text());
        let error = server.client().ensure_identity("web").await.unwrap_err();
        assert_eq!((error.reason(), error.message()), (Reason::VersionGate, reply.text()));
        assert_eq!(server.get("/v1/services").settle().await.text(), "[]");
        assert_eq!(server.client().status().await.unwrap().cluster_version, "0.0.9");
    }
}

#[tokio::test]
async fn an_old_member_holds_the_gate_alive_or_dead_and_cannot_return_once_it_is_open() {
    let mut cluster = with_one_old_server().await;
    assert_gated(&cluster).await;

    // Its version must survive it, even with no leader left that ever heard from it.
    cluster.servers.iter_mut().for_each(|server| server.kill());
    cluster[0].start();
    cluster[1].start();
    cluster.healthy().await;
    assert_gated(&cluster).await;

    cluster[2].set_flag("--compat-version", None);
    cluster.start_all().await;
    assert_eq!(uid(&cluster[2].client(), "web").await, 50_000);

    cluster[2].stop().await;
    let newcomer = cluster.add();
    for at in [2, newcomer] {
        cluster[at].set_flag("--compat-version", Some("0.0.9"));
        cluster[at].start();
        let failure = cluster[at].failure().await;
        assert!(
            failure.contains("the cluster is at version 0.2.0, which never falls"),
            "{failure}"
        );
    }
    assert_eq!(uid(&cluster.client(), "db").await, 50_001);
    assert_eq!(cluster[0].client().status().await.unwrap().servers.len(), 3);
}

#[tokio::test]
async fn a_server_can_be_upgraded_and_rolled_back_while_another_holds_the_version() {
    let mut cluster = with_one_old_server().await;
    cluster[0].stop().await;
    cluster[0].set_flag("--compat-version", Some("0.0.9"));
    cluster.start_all().await;
    let reply = cluster[1].put("/v1/identity/web").settle().await;
    reply.assert_error(409, "version_gate", "s0 runs 0.0.9, s2 runs 0.0.9");
}

#[tokio::test]
async fn a_request_that_needs_a_later_version_is_refused_whole() {
    let cluster = cluster(1).start().await;
    for request in [cluster[0].put("/v1/identity/web"), cluster[0].get("/v1/identities")] {
        let reply = request.header("X-Muster-Min-Version", "0.3.0").send().await;
        reply.assert_error(409, "version_gate", "version 0.3.0 or later: s0 runs 0.2.0");
    }
}

#[tokio::test]
async fn removing_the_old_member_opens_the_gate() {
    let mut cluster = with_one_old_server().await;
    cluster[2].kill();
    cluster.cli_ok(&["peer", "remove", "s2"]).await;
    assert_eq!(uid(&cluster.client(), "web").await, 50_000);
}

#[tokio::test]
async fn a_backup_from_a_later_version_is_not_restored() {
    let (newer, older) = (cluster(1).start().await, with_one_old_server().await);
    let backup = newer[0].get("/v1/operator/snapshot").send().await.body;
    let restore = |at: usize| older[at].put("/v1/operator/snapshot").body(backup.clone()).settle();
    restore(0).await.assert_error(409, "version_gate", "version 0.2.0 or later: s2 runs 0.0.9;");
    restore(2).await.assert_error(409, "version_gate", "the backup is too new");
}

#[tokio::test]
async fn a_new_field_and_the_new_format_wait_for_the_last_server() {
    let mut cluster = cluster(3).plan();
    cluster[2].set_flag("--compat-version", Some("0.1.5"));
    cluster.start_all().await;
    let format = |cluster: &Cluster, at: usize| {
        std::fs::read_to_string(cluster[at].data_dir.join("FORMAT")).unwrap()
    };
    for (at, server) in cluster.servers.iter().enumerate() {
        let reply = server.put("/v1/services?cas=0").json(one_row("web", "a", 80)).settle().await;
        reply.assert_error(409, "version_gate", "version 0.2.0 or later: s2 runs 0.1.5;");
        assert!(reply.text().ends_with("uses if_index (cas in HTTP), which is new in 0.2.0"));
        let row = Registration::new("web", "a");
        let error = server.client().register_if_index(row, 0).await.unwrap_err();
        assert_eq!((error.reason(), error.message()), (Reason::VersionGate, reply.text()));
        assert_eq!(uid(&server.client(), "web").await, 50_000);
        assert_eq!(server.client().status().await.unwrap().cluster_version, "0.1.0");
        assert_eq!(format(&cluster, at), "1\n");
    }

    cluster[2].stop().await;
    cluster[2].set_flag("--compat-version", None);
    cluster.start_all().await;
    cluster.client().register_if_index(Registration::new("web", "a"), 0).await.unwrap();
    for server in cluster.running() {
        crate::disks::format_2(server).await;
    }
}
