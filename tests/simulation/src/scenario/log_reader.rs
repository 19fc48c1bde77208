//! What the operator learns from the logs of the servers and the agents.

use super::fleet::Fleet;
use crate::machine::BACKUP_DIR;
use crate::timeline::LogLine;

/// Words of a log line, and the rare path that it shows.
const RARE_PATHS: &[(&str, &str)] = &[
    ("purging the log", "Log: it was purged"),
    ("installed a snapshot", "Log: a snapshot was installed"),
    ("now has format 2", "Log: a directory moved to format 2"),
    ("it is rebuilt from the write-ahead log", "Damage: sled was rebuilt"),
    ("it is rebuilt from sled", "Damage: the write-ahead log was rebuilt"),
    ("so they are purged", "Damage: entries were purged at a start"),
    ("a new snapshot takes its place", "Damage: entries were replaced by a snapshot"),
    ("a new one is built from memory", "Damage: a snapshot was built again"),
    ("promoted to voter", "Members: a learner was promoted"),
    ("removed a server", "Members: a server was removed"),
    ("a change of members did not finish", "Members: a change was interrupted"),
    ("cannot call this server", "Members: a leader could not be called"),
    ("too late to confirm a read", "Members: a leader was too far away"),
    ("disk has stalled", "Members: a leader's disk stalled"),
    ("state machine has stalled", "Members: a leader's state machine stalled"),
    ("a server is unhealthy", "Members: a server was found unhealthy"),
    ("restored a backup", "State: a backup was restored"),
    ("saved a backup", "State: a scheduled backup was saved"),
    ("the scheduled backup has failed", "State: a scheduled backup failed"),
    ("replication is held up", "State: a secondary region lost its primary"),
];

/// No fault may lead to a line with these words.
const FORBIDDEN: [&str; 3] = ["compared the states", "no majority shares one", REGIONS_DIFFER];
const REGIONS_DIFFER: &str = "this region differs from its primary";

pub(super) fn read_new_lines(fleet: &Fleet) {
    for line in fleet.timeline().take_log_lines() {
        for (_, path) in RARE_PATHS.iter().filter(|(words, _)| line.message.contains(words)) {
            fleet.timeline().count(path);
        }
        let is_expected = fleet.regions_may_differ.get() && line.message.contains(REGIONS_DIFFER);
        if !is_expected && FORBIDDEN.iter().any(|words| line.message.contains(words)) {
            fleet
                .timeline()
                .violation(format!("the states differ: {}: {}", line.host, line.message));
        }
        note_facts(fleet, &line);
    }
}

fn note_facts(fleet: &Fleet, line: &LogLine) {
    let server = fleet.servers.iter().find(|server| server.host.name == line.host);
    let agent = fleet.agents.iter().find(|agent| agent.host.name == line.host);
    match (&*line.message, server, agent) {
        ("serving", Some(server), _) => drop(server.id.replace(line.fields["id"].clone())),
        // The line may be read after the disk has been replaced.
        ("saved a backup", Some(server), _) if server.host.has_directory(BACKUP_DIR) => {
            server.has_saved_backup.set(true);
        }
        ("starting", _, Some(agent)) => drop(agent.node_id.replace(line.fields["id"].clone())),
        ("registered the node" | "updated the node", _, Some(agent)) => {
            agent.note_registration(fleet.now_ms());
        }
        ("new leader", Some(server), _) if line.fields["leader"] == line.host => {
            fleet.timeline().count("Members: a server began to lead");
            fleet.regions[server.host.site].leader.replace(line.host.clone());
        }
        _ => {}
    }
}
