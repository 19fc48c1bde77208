//! The Debian package and the README's quick start, each in namespaces of its own.

use std::process::Command;

use crate::{MUSTER, run};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const AWAIT_CLUSTER: &str = "muster status --check --timeout 60s\n";

/// The script has a loopback of its own, and two minutes. Its processes end with it.
pub(crate) fn isolated(script: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args([
        "--signal=KILL",
        "120",
        "unshare",
        "--net",
        "--mount-proc",
        "--pid",
        "--kill-child",
        "sh",
        "-ec",
    ]);
    command.arg(format!("busybox ip link set lo up\n{script}"));
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

#[test]
fn the_package_installs_and_runs_the_main_job_and_its_units_verify() {
    let dir = tempfile::TempDir::new().unwrap();
    let package =
        run(Command::new(format!("{CHECKOUT}/deploy/debian/build")).arg(MUSTER).arg(dir.path()));
    // What dpkg changes goes into overlays, which end with the mount namespace.
    let script = format!(
        "mkdir layers && mount -t tmpfs none layers
        for top in etc usr var; do
            mkdir layers/$top layers/$top.work
            mount -t overlay none -o lowerdir=/$top,upperdir=$PWD/layers/$top,workdir=$PWD/layers/$top.work /$top
        done
        mount -t tmpfs none /run
        groupadd --system muster
        rm -f /usr/bin/kill
        dpkg --install {package}
        systemd-analyze verify --man=no muster-server.service muster-agent.service 2>&1 | sed 's/^/complaint: /'
        systemd-analyze verify --man=no muster-server.service muster-agent.service
        install -d -o muster /var/lib/muster-server
        setpriv --reuid muster --regid muster --clear-groups \\
            muster server --name a --data-dir /var/lib/muster-server --bootstrap-expect 1 2> log &
        {AWAIT_CLUSTER}
        for unit in server agent; do
            reloads=$(grep -c reloaded log || true)
            MAINPID=$! sh -c \"$(sed -n s/^ExecReload=//p /lib/systemd/system/muster-$unit.service)\"
            until [ $(grep -c reloaded log) -gt $reloads ]; do sleep 0.1; done
        done
        muster identity ensure web --format env"
    );
    let printed = run(isolated(&script).current_dir(dir.path()));
    assert!(printed.contains("PUID=50000") && !printed.contains("complaint"), "{printed}");
}

#[test]
fn the_units_work_under_a_real_systemd() {
    let dir = tempfile::TempDir::new().unwrap();
    run(Command::new(format!("{CHECKOUT}/deploy/debian/build")).arg(MUSTER).arg(dir.path()));
    std::fs::copy(format!("{CHECKOUT}/tests/system/units.sh"), dir.path().join("units.sh"))
        .unwrap();
    let job = "[Unit]\nSuccessAction=exit\nFailureAction=exit\n[Service]\nType=oneshot\nTimeoutStartSec=90\n\
        ExecStart=/bin/sh /trial/units.sh\nStandardOutput=append:/trial/log\n\
        ExecStopPost=-/bin/journalctl --unit muster-server --unit muster-agent\n";
    std::fs::write(dir.path().join("trial.service"), job).unwrap();
    // The container's root is this machine's, under an overlay in memory.
    let script = "mount -t tmpfs none /run && mkdir /run/root && mount --bind -o ro / /run/root
        systemd-nspawn --directory /run/root --volatile=overlay --register=no --keep-unit --private-network \
            --console=passive --link-journal=no --resolv-conf=off --timezone=off --bind $PWD:/trial \
            --bind-ro $PWD/trial.service:/etc/systemd/system/trial.service \
            --boot -- --unit=trial.service >&2 || true
        cat log";
    let log = run(isolated(script).current_dir(dir.path()));
    assert!(log.lines().any(|line| line == "the units work"), "{log}");
}

#[test]
fn the_quick_start_works_as_it_is_printed() {
    let mut blocks = include_str!("../../README.md")
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let (first, second) = (blocks.next().unwrap(), blocks.next().unwrap());
    // This build stands in for the one that cargo would make.
    let dir = tempfile::TempDir::new().unwrap();
    std::fs::create_dir_all(dir.path().join("target/release")).unwrap();
    std::fs::copy(MUSTER, dir.path().join("target/release/muster")).unwrap();
    std::os::unix::fs::symlink(format!("{CHECKOUT}/deploy"), dir.path().join("deploy")).unwrap();
    let dev =
        first.lines().next().unwrap().replace("cargo run --release --", "target/release/muster");
    let script = format!(
        "({dev}\n) &\ntarget/release/{AWAIT_CLUSTER}{} &\nuntil muster node list | grep -w here; do sleep 0.1; done",
        second.trim_end().replace("/tmp/", "./")
    );
    let printed = run(isolated(&script).env("TMPDIR", dir.path()).current_dir(dir.path()));
    for words in ["PUID=50000", "\"ID\": \"web-1\"", "SRV\t1 1 8080", "leader"] {
        assert!(printed.contains(words), "{words} is not in {printed}");
    }
}
