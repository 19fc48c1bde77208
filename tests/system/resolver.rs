//! The host's own resolver, through dnsmasq and the agent.

use crate::packaging::isolated;
use crate::{MUSTER, run};

const SCRIPT: &str = r#"
# getaddrinfo looks for IPv4 addresses only on a host that has one beside 127.0.0.1.
busybox ip address add 127.0.0.2/8 dev lo
mkdir bin; ln -s "$MUSTER" bin/muster; PATH=$PWD/bin:$PATH
echo 'nameserver 127.0.0.1' > resolv.conf; mount --bind resolv.conf /etc/resolv.conf
export MUSTER_ADDR=127.0.0.11:7647,127.0.0.12:7647,127.0.0.13:7647
for n in 11 12 13; do
    muster server --name s$n --data-dir s$n --rpc-addr 127.0.0.$n:7647 --http-addr 127.0.0.$n:7646 \
        --bootstrap-expect 3 --join $MUSTER_ADDR &
    servers="$servers $!"
done
muster status --check --timeout 30s >&2
muster service register db --id db-1 --address 10.0.0.5 >&2
muster service register wiki --id wiki-1 --address db.service.muster >&2
muster agent --name host --data-dir agent --dns-addr 127.0.0.1:7653 2> agent.log &
dnsmasq --keep-in-foreground --conf-file=/dev/null --pid-file= --no-resolv --no-hosts \
    --listen-address=127.0.0.1 --bind-interfaces --server=/muster/127.0.0.1#7653 &
until getent hosts wiki.service.muster > /dev/null; do sleep 0.1; done

kill -s KILL $servers
until grep -q 'DNS answers from what it last knew' agent.log; do sleep 0.1; done
getent hosts db.service.muster
getent ahostsv4 wiki.service.muster
"#;

#[test]
fn with_every_server_killed_getent_still_resolves_a_name_and_an_alias() {
    let dir = tempfile::TempDir::new().unwrap();
    let printed = run(isolated(SCRIPT).env("MUSTER", MUSTER).current_dir(dir.path()));
    let lines: Vec<Vec<&str>> =
        printed.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[0], ["10.0.0.5", "db.service.muster"]);
    assert_eq!(lines[1], ["10.0.0.5", "STREAM", "db.service.muster"]);
}
