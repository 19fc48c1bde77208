//! Whether the paths that a module's containers read are there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{RunsAs, Volume};

use super::acl::{ACCESS, Acl, READ};
use super::answers::Answers;
use super::findings::Findings;
use super::module::Module;
use super::mounts;
use super::tree::{self, Found};
use crate::config::HostConfig;

const FILE_BYTES: u64 = 1 << 20;

/// Returns whether all are there, or `None` if one is unsafe to use.
pub(super) fn check(
    module: &Module,
    config: &HostConfig,
    answers: &Answers,
    findings: &mut Findings,
) -> Option<bool> {
    let name = module.name();
    // The agent makes these, though only with `--apply`.
    let is_made = |path: &str| module.directories().any(|own| is_within(path, &own.path));
    let mut paths: Vec<_> = module.mounted().map(|path| ("mount", path, !is_made(path))).collect();
    for container in module.containers() {
        let optional = container.extras.env_file.iter().filter(|own| own.required == Some(false));
        let is_required = |path: &String| optional.clone().all(|own| own.path != *path);
        paths
            .extend(container.extras.files().map(|(_, path)| ("read", &**path, is_required(path))));
        paths.extend(module.secrets_of(container).map(|(path, _)| ("read", path, true)));
    }
    let mut has_all = true;
    for (verb, path, is_required) in paths {
        let shown = Quoted(path);
        match findings
            .check(format_args!("{verb} {shown} in module {name:?}"), find(path, config))?
        {
            Found::Nothing if is_required => {
                findings
                    .wait(format_args!("module {name:?} waits for {shown}, which does not exist"));
                has_all = false;
            }
            _ => {}
        }
    }
    warn_of_closed_secrets(module, findings);
    warn_of_labels(module, answers, findings);
    Some(has_all)
}

/// The operator has named a read-only path itself, so it may be a link, as `/etc/localtime` is.
fn find(path: &str, config: &HostConfig) -> io::Result<Found> {
    if config.read_only_paths.iter().any(|allowed| allowed == path) {
        return Ok(if Path::new(path).try_exists()? { Found::Other } else { Found::Nothing });
    }
    tree::find(path)
}

/// Opens no device and no pipe, which might block.
fn open_regular(path: &str) -> Option<File> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).and_then(|_| File::open(path).ok())
}

/// A secret keeps its owner and its mode in the container.
fn warn_of_closed_secrets(module: &Module, findings: &mut Findings) {
    for container in module.containers() {
        let Some(RunsAs::Run { uid, gid }) = container.identity else { continue };
        let is_closed = |file: File| {
            let named = Acl::read(&file, ACCESS).ok().flatten().and_then(|acl| acl.rights_of(uid));
            file.metadata().is_ok_and(|facts| {
                let class = if facts.uid() == uid {
                    6
                } else if facts.gid() == gid {
                    3
                } else {
                    0
                };
                named.unwrap_or((facts.mode() >> class) as u8) & READ == 0
            })
        };
        for (path, _) in module.secrets_of(container) {
            if open_regular(path).is_some_and(is_closed) {
                findings.warn(format_args!(
                    "module {:?} runs as {uid}, which cannot read the secret {}; give it that file \
                     with chown",
                    module.name(),
                    Quoted(path)
                ));
            }
        }
    }
}

fn warn_of_labels(module: &Module, answers: &Answers, findings: &mut Findings) {
    let volumes =
        module.containers().flat_map(|own| &own.volumes).filter_map(|own| Volume::parse(own));
    let labelled =
        volumes.filter(|own| own.options().any(|option| option.eq_ignore_ascii_case("z")));
    for path in labelled.filter_map(|own| own.host_path()) {
        if !mounts::may_change(path, module, answers) {
            findings.warn(format_args!(
                "module {:?} mounts {} without :z, since that would relabel what is not taken",
                module.name(),
                Quoted(path)
            ));
        }
    }
}

/// Compose may quote an `env_file` that it cannot parse, and a problem goes to the cluster.
pub(super) fn without_secrets(error: io::Error, module: &Module) -> io::Error {
    let complaint = error.to_string();
    let is_quoted = |path: &&String| {
        let mut bytes = Vec::new();
        let _ = open_regular(path).map(|file| file.take(FILE_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let mut words = lines.flat_map(|line| line.split([' ', '=', '"', '\'']));
        complaint.contains(*path) || words.any(|word| word.len() >= 6 && complaint.contains(word))
    };
    let mut paths = module.containers().flat_map(|own| &own.extras.env_file).map(|own| &own.path);
    let Some(path) = paths.find(is_quoted) else { return error };
    let cause = format!("its message may quote {}; run it by hand on the host", Quoted(path));
    io::Error::other(cause)
}

/// By path, the text of each `ca_file` that can be read.
pub(super) fn authorities(module: &Module) -> BTreeMap<String, String> {
    let services = module.containers().flat_map(|own| &own.extras.services);
    let paths = services.flat_map(|own| &own.check).filter_map(|check| check.ca_file.as_ref());
    let read = |path: &String| {
        let text = io::read_to_string(open_regular(path)?.take(FILE_BYTES)).ok()?;
        Some((path.clone(), text))
    };
    paths.filter_map(read).collect()
}
