//! Which Compose `on_change` runs.

use std::path::Path;
use std::time::{Duration, Instant};

use tokio::process::Command;

use super::tool;

const PROBE_LIMIT: Duration = Duration::from_secs(60);
/// Compose may be upgraded while the agent runs.
const PROBE_INTERVAL: Duration = Duration::from_secs(600);

/// The two kinds of Compose need different words for the same mount.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// It makes no missing source of a mount, and rejects the option that says so.
    Version1,
    Current,
}

/// The start of a shell line that begins by running `up`.
#[derive(Debug, PartialEq)]
pub(super) struct Invocation {
    /// With the variables that are set for it.
    program: String,
    /// The program with its flags, to which a subcommand can be added.
    pub(super) with_flags: String,
}

impl Invocation {
    pub(super) fn in_line(line: &str) -> Option<Self> {
        let first = line.trim_start().split([';', '&', '|', '\n']).next()?;
        let words: Vec<&str> = first.split(' ').collect();
        let start = words.iter().position(|word| !word.contains('='))?;
        let length = match Path::new(words[start]).file_name()?.to_str()? {
            "docker-compose" => 1,
            "docker" if words.get(start + 1) == Some(&"compose") => 2,
            _ => return None,
        };
        let up = words.iter().position(|word| *word == "up")?;
        Some(Self { program: words[..start + length].join(" "), with_flags: words[..up].join(" ") })
    }
}

/// Remembers the answer for a while, since Compose 1 takes long to start.
#[derive(Default)]
pub(super) struct DialectProbe(Option<(Instant, Option<Dialect>)>);

impl DialectProbe {
    /// `None` if no Compose answers. A script may run either program, so version 1 counts if it is there.
    pub(super) fn ask(&mut self, on_change: Option<&str>) -> Option<Dialect> {
        self.0.take_if(|(asked, _)| asked.elapsed() >= PROBE_INTERVAL);
        let probe = || match on_change.and_then(Invocation::in_line) {
            Some(invocation) => dialect_of(&invocation.program),
            None => dialect_of("docker-compose").or_else(|| dialect_of("docker compose")),
        };
        self.0.get_or_insert_with(|| (Instant::now(), probe())).1
    }
}

fn dialect_of(program: &str) -> Option<Dialect> {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{program} version --short")]);
    let version = tool::run(&mut command, &[0], PROBE_LIMIT).ok()?;
    // Some builds of a later version, such as conda-forge's, call themselves `dev`.
    Some(if version.trim().starts_with("1.") { Dialect::Version1 } else { Dialect::Current })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_begins_with_compose_is_taken_apart() {
        let parts = |line| Invocation::in_line(line).map(|own| [own.program, own.with_flags]);
        assert_eq!(
            parts("docker compose up -d; echo"),
            Some(["docker compose"; 2].map(Into::into))
        );
        let program = "A=b /opt/docker-compose";
        assert_eq!(
            parts("A=b /opt/docker-compose -p \"x-$MUSTER_MODULE\" up -d"),
            Some([program.into(), format!("{program} -p \"x-$MUSTER_MODULE\"")])
        );
        for other in ["cd /x && docker compose up", "./start up", "docker compose pull", ""] {
            assert_eq!(parts(other), None, "{other}");
        }
    }
}
