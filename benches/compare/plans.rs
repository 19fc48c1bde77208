//! What is set beside what, and the targets.

use crate::figures::Figure::{self, *};
use crate::systems::muster::{Options, Via};
use crate::systems::muster_caller::Writes;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Muster(Options),
    Nomad,
    Etcd,
    ZooKeeper,
}

/// One cluster, and what is measured on it.
pub(crate) struct Column {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) figures: Vec<Figure>,
    pub(crate) servers: usize,
    /// Times the rows that were asked for.
    pub(crate) size: usize,
}

/// A bound on a figure of the column `of`, or on its ratio to that of `over`. It is a lower bound
/// for a rate, and otherwise an upper one.
pub(crate) struct Target {
    pub(crate) figure: Figure,
    pub(crate) of: &'static str,
    pub(crate) over: Option<&'static str>,
    pub(crate) bound: f64,
}

pub(crate) struct Plan {
    pub(crate) columns: Vec<Column>,
    pub(crate) targets: Vec<Target>,
}

const HTTP: Options = Options {
    via: Via::Http,
    writes: Writes::AsNode,
    calls_follower: false,
    tls: false,
    acl: false,
    consul: true,
};

fn column(name: &'static str, kind: Kind, figures: &[&[Figure]]) -> Column {
    Column { name, kind, figures: figures.concat(), servers: 3, size: 1 }
}

pub(crate) fn peers() -> Plan {
    let all = &[Registrations, WriteLatency, Failover, Memory, Restart];
    let ours = &[Allocations, Puts, Reads, Listing, WakeUp, QuietWatchers];
    let columns = vec![
        column("muster", Kind::Muster(HTTP), &[all, ours]),
        column(
            "library",
            Kind::Muster(Options { via: Via::Library, ..HTTP }),
            &[all, ours, &[Handovers]],
        ),
        column("Nomad", Kind::Nomad, &[all, &[Reads, Listing, WakeUp]]),
        column("etcd", Kind::Etcd, &[all, &[Allocations, Puts, Handovers, Reads, WakeUp]]),
        column("ZooKeeper", Kind::ZooKeeper, &[all, &[Allocations]]),
    ];
    let targets = [
        (Registrations, Some("Nomad"), 7.0),
        (Registrations, Some("etcd"), 3.0),
        (Registrations, Some("ZooKeeper"), 2.0),
        (WriteLatency, Some("etcd"), 0.7),
        (WriteLatency, Some("ZooKeeper"), 0.7),
        (Allocations, Some("etcd"), 8.0),
        (Allocations, Some("ZooKeeper"), 3.0),
        (Puts, Some("etcd"), 3.0),
        (Reads, Some("Nomad"), 3.0),
        (Listing, Some("Nomad"), 0.0025),
        (WakeUp, Some("etcd"), 1.0),
        (QuietWatchers, None, 1.2),
        (Failover, Some("etcd"), 0.15),
        (Memory, Some("etcd"), 0.5),
        (Restart, Some("etcd"), 0.3),
    ];
    let targets = targets.map(|(figure, over, bound)| Target { figure, of: "muster", over, bound });
    // Only muster's own API has a queue for a lock, as etcd's has.
    let of_library =
        [(Handovers, "etcd", 1.0), (Registrations, "muster", 0.8), (Reads, "muster", 0.8)];
    let of_library = of_library.map(|(figure, over, bound)| Target {
        figure,
        of: "library",
        over: Some(over),
        bound,
    });
    Plan { columns, targets: targets.into_iter().chain(of_library).collect() }
}

pub(crate) fn growth() -> Plan {
    let figures = &[Registrations, WriteLatency, ReadLatency, Memory, Restart, SnapshotTime];
    let sized = |name, size, servers| Column {
        size,
        servers,
        ..column(name, Kind::Muster(HTTP), &[figures])
    };
    let columns = vec![
        sized("base", 1, 3),
        sized("10× rows", 10, 3),
        sized("5 servers", 1, 5),
        sized("both", 10, 5),
    ];
    let bounds = [
        (WriteLatency, 1.5),
        (ReadLatency, 1.5),
        (Memory, 10.0),
        (Restart, 10.0),
        (SnapshotTime, 10.0),
    ];
    let pairs = [("10× rows", "base"), ("both", "5 servers")].into_iter();
    let ratios = pairs.flat_map(|(of, over)| {
        bounds.map(|(figure, bound)| Target { figure, of, over: Some(over), bound })
    });
    let latencies = bounds[..2].iter().map(|&(figure, bound)| Target {
        figure,
        of: "5 servers",
        over: Some("base"),
        bound,
    });
    let stalls = columns.iter().map(|column| Target {
        figure: SnapshotStall,
        of: column.name,
        over: None,
        bound: 50.0,
    });
    Plan { targets: ratios.chain(latencies).chain(stalls).collect(), columns }
}

pub(crate) fn paths() -> Plan {
    let paths = [
        ("as a node", HTTP),
        ("no node", Options { writes: Writes::WithoutNode, ..HTTP }),
        ("idempotency key", Options { writes: Writes::WithIdempotencyKey, ..HTTP }),
        ("TTL", Options { writes: Writes::WithTtl, ..HTTP }),
        ("follower", Options { calls_follower: true, ..HTTP }),
        ("TLS and ACLs", Options { tls: true, acl: true, ..HTTP }),
        ("library", Options { via: Via::Library, ..HTTP }),
        ("shared client", Options { via: Via::SharedClient, ..HTTP }),
    ];
    let figures = [Registrations, WriteLatency, Reads];
    let columns = paths.map(|(name, options)| column(name, Kind::Muster(options), &[&figures]));
    Plan { columns: columns.into(), targets: Vec::new() }
}
