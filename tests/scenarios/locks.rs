//! The client library's lock, and `muster lock`.

use std::fs;
use std::process::Command;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use muster_client::{Client, KeyOperation, KeyVerb, LockSpec, Reason, query};
use muster_harness::{Cluster, Program, Signal, eventually, require};
use tokio::time::Instant;

use crate::{MUSTER, cluster, steady};

async fn waiting_comes_to(client: &Client, count: usize) {
    eventually("the queue", async || {
        let sessions = client.read(query::Sessions::all()).await.unwrap().value;
        require(sessions, |all| all.iter().filter(|own| !own.waits_for.is_empty()).count() == count)
    })
    .await;
}

#[tokio::test]
async fn contenders_are_served_in_order_and_through_an_election() {
    let mut cluster = cluster(3).start().await;
    let client = cluster.client();
    let spec = LockSpec::new("job").ttl(Duration::from_secs(60)).deleting_key();
    let first = client.lock(spec.clone()).await.unwrap();
    assert_eq!(
        client.lock_until(spec.clone(), async {}).await.unwrap_err().reason(),
        Reason::Conflict
    );
    let mut contenders = Vec::new();
    for position in 0..30 {
        let (own, spec) = (cluster.client_from(position % 3), spec.clone());
        // Each releases the lock by dropping it.
        contenders.push(tokio::spawn(async move { own.lock(spec).await.unwrap().fence() }));
        waiting_comes_to(&client, position + 1).await;
    }
    let leader = cluster.leader().await;
    cluster[leader].kill();
    client.renew_session(first.session()).await.unwrap();
    assert!(first.lost().now_or_never().is_none());
    let mut fences = vec![first.fence()];
    first.release().await.unwrap();
    fences.extend(join_all(contenders).await.into_iter().map(Result::unwrap));
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

#[tokio::test]
async fn a_holder_is_told_of_any_loss_and_nobody_follows_it_too_soon() {
    let cluster = steady(1).await;
    let client = cluster.client();
    let spec = LockSpec::new("job").ttl(Duration::from_secs(3));
    let mut lock = client.lock(spec.clone()).await.unwrap();
    let backup = cluster[0].get("/v1/operator/snapshot").send().await.body;
    for way in ["destroy", "delete", "release", "restore"] {
        match way {
            "destroy" => _ = client.destroy_session(lock.session()).await.unwrap(),
            "release" => {
                _ = client
                    .transact([
                        KeyOperation::new(KeyVerb::Unlock, "job").with_session(lock.session())
                    ])
                    .await
                    .unwrap()
            }
            "delete" => _ = client.delete_key("job").await.unwrap(),
            _ => {
                _ = cluster[0].put("/v1/operator/snapshot").body(backup.clone()).send().await.json()
            }
        }
        let (cause, next) = tokio::join!(lock.lost(), client.lock(spec.clone()));
        let next = next.unwrap();
        assert!(cause.message().contains("is lost"), "{way}: {cause}");
        assert!(Instant::now() > lock.safe_until() && next.fence() > lock.fence(), "{way}");
        lock = next;
    }
}

/// Its command makes a process group, ignores SIGTERM, and leaves its work to a child, which writes its id to `worker`.
async fn start_stubborn(cluster: &Cluster) -> (Program, String) {
    let script = "trap '' TERM; sleep 600 & echo $! > worker; echo started; wait";
    let mut command = cluster
        .command(&["lock", "job", "--ttl", "4s", "--", "timeout", "600", "sh", "-c", script]);
    let program = Program::start(&mut command, cluster.dir().join("lock.log"));
    program.says(1, "started").await;
    (program, fs::read_to_string(cluster.dir().join("worker")).unwrap().trim().to_owned())
}

fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn a_command_has_ended_before_the_next_holder_begins_even_if_muster_cannot_act() {
    let cluster = steady(1).await;
    for signal in [Signal::KILL, Signal::STOP] {
        let (holder, worker) = start_stubborn(&cluster).await;
        assert!(is_running(&worker));
        holder.signal(signal);
        let next = cluster.client().lock(LockSpec::new("job")).await.unwrap();
        assert!(!is_running(&worker), "{signal:?}");
        next.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_command_is_stopped_when_no_server_answers() {
    let cluster = steady(1).await;
    let (mut holder, worker) = start_stubborn(&cluster).await;
    cluster[0].signal(Signal::STOP);
    assert_eq!(holder.exit().await.code(), Some(4));
    assert!(!is_running(&worker) && holder.log().contains("no server has confirmed it"));
}

#[tokio::test]
async fn the_command_gets_its_fence_and_its_signals_and_gives_its_exit_code() {
    let cluster = steady(1).await;
    let client = cluster.client();
    client.put_key("job", "kept").await.unwrap();
    let output =
        cluster.cli(&["lock", "job", "--", "sh", "-c", "echo $MUSTER_LOCK_FENCE; exit 42"]).await;
    assert_eq!(output.status.code(), Some(42));
    let fence: u64 = String::from_utf8(output.stdout).unwrap().trim().parse().unwrap();
    assert_eq!(
        cluster.cli(&["lock", "job", "--wait", "0s", "--", "./absent"]).await.status.code(),
        Some(2)
    );

    let start = |name: &str| {
        let mut command =
            cluster.command(&["lock", "job", "--", "sh", "-c", "echo started; exec sleep 600"]);
        Program::start(&mut command, cluster.dir().join(name))
    };
    let mut holder = start("holder");
    holder.says(1, "started").await;
    let entry = client.read(query::Key::named("job")).await.unwrap().value.unwrap();
    assert!(entry.fence > fence && entry.value == "kept");
    assert_eq!(
        cluster.cli(&["lock", "job", "--wait", "0s", "--", "true"]).await.status.code(),
        Some(4)
    );
    let mut waiter = start("waiter");
    waiting_comes_to(&client, 1).await;
    for program in [&mut waiter, &mut holder] {
        program.signal(Signal::TERM);
        assert_eq!(program.exit().await.code(), Some(143));
    }
    assert_eq!(
        (&*waiter.log(), client.read(query::Sessions::all()).await.unwrap().value),
        ("", vec![])
    );
}

#[tokio::test]
async fn a_signal_that_nohup_ignores_stays_ignored_and_a_stopped_command_gets_the_others() {
    let cluster = steady(1).await;
    let mut command = Command::new("nohup");
    let script = "kill -HUP $$; echo survived; kill -STOP $$";
    command.args([MUSTER, "lock", "--addr", &cluster[0].rpc, "job", "--", "sh", "-c", script]);
    let mut holder = Program::start(&mut command, cluster.dir().join("lock.log"));
    holder.says(1, "survived").await;
    holder.signal(Signal::HUP);
    holder.signal(Signal::TERM);
    assert_eq!(holder.exit().await.code(), Some(143));
}
