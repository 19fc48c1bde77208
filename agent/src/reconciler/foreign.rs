//! Finds a Compose project that has a module's name, and that muster did not make.
//!
//! Compose knows a project only by its name. It would remove such a project's containers as orphans.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_proto::Quoted;
use tokio::process::Command;

use super::tool;

const LISTING_LIMIT: Duration = Duration::from_secs(60);
/// A command with one of these words gives the project a name of its own.
const NAMING_WORDS: [&str; 3] = ["-p", "--project-name", "COMPOSE_PROJECT_NAME"];

/// Fails if the shell line `line`, run in `dir`, would touch containers that were started elsewhere.
///
/// It asks `docker` and not the daemon's socket, so that it meets the daemon that `line` meets.
pub(super) fn check(module: &str, dir: &Path, line: &str) -> io::Result<()> {
    if line.split([' ', '=', '\n']).any(|word| NAMING_WORDS.contains(&word)) {
        return Ok(());
    }
    let mut listing = Command::new("docker");
    listing.args(["ps", "--all", "--filter"]);
    listing.arg(format!("label=com.docker.compose.project={module}"));
    listing.args(["--format", r#"{{.Label "com.docker.compose.project.working_dir"}}"#]);
    let homes = match tool::run(&mut listing, &[0], LISTING_LIMIT) {
        Ok(homes) => homes,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
        // Without a Docker that answers, the command has no project to harm.
        Err(_) => return Ok(()),
    };
    let is_own = |home: &&str| real_path(Path::new(home)) == real_path(dir);
    match homes.lines().find(|home| !is_own(home)) {
        None => Ok(()),
        Some(home) => Err(io::Error::other(format!(
            "this host has another Compose project of that name, from {}; take that down, or \
             rename the module",
            Quoted(home)
        ))),
    }
}

/// Resolves the links in the part that exists. After a reinstall a project's directory is gone.
fn real_path(path: &Path) -> Option<PathBuf> {
    let resolve = |part: &Path| Some(part.canonicalize().ok()?.join(path.strip_prefix(part).ok()?));
    path.ancestors().find_map(resolve)
}
