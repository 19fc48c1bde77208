//! A Compose file for each module that has containers, and the commands that follow its changes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use muster_platform::System;
use muster_proto::Quoted;
use muster_proto::module::path::is_within;
use muster_proto::module::{Container, Declaration, Declared, Item, RunsAs, Volume};
use serde_json::{Value, json};
use tokio::process::Command;

use super::answers::Answers;
use super::findings::Findings;
use super::inputs::Inputs;
use super::tree::{self, Found};
use super::{directories, foreign, mounts, tool};
use crate::config::HostConfig;
use crate::data_dir;

const FILE: &str = "compose.yaml";
/// Stands from before the file changes until the command has succeeded, so that a crash skips no run.
const PENDING: &str = "pending";
/// Images may have to be pulled.
const COMMAND_LIMIT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Projects<'a> {
    /// Holds a directory for each module.
    root: PathBuf,
    config: &'a HostConfig,
    answers: &'a Answers,
}

impl<'a> Projects<'a> {
    pub(super) fn new(data_dir: &Path, inputs: &'a Inputs) -> Self {
        Self { root: data_dir.join("compose"), config: &inputs.config, answers: &inputs.answers }
    }

    pub(super) fn keep(&self, module: &[Declared], findings: &mut Findings) -> Option<()> {
        let name =
            &module.iter().find(|resource| matches!(resource.item, Item::Container(_)))?.module;
        let dir = self.root.join(name);
        let text = render(module, self.answers);
        let mut is_startable = true;
        for path in directories::mounted(module) {
            let found = findings.check(
                format_args!("mount {} in module {name:?}", Quoted(path)),
                self.find_source(path),
            )?;
            if matches!(found, Found::Nothing)
                && !directories::of(module).any(|own| is_within(path, &own.path))
            {
                findings.warn(format_args!(
                    "module {name:?} waits for {}, which does not exist",
                    Quoted(path)
                ));
                is_startable = false;
            }
        }
        if let Some(line) = self.config.on_change.as_ref().filter(|_| !dir.join(FILE).exists()) {
            // A module that has no file can be unassigned without its command.
            findings
                .check(format_args!("start module {name:?}"), foreign::check(name, &dir, line))?;
        }
        let is_changed =
            data_dir::read(&System, &dir.join(FILE)).ok().flatten().as_ref() != Some(&text);
        let write = || {
            fs::create_dir_all(&dir)?;
            data_dir::write(&System, &dir, PENDING, "")?;
            data_dir::write(&System, &dir, FILE, &text)
        };
        (!is_changed || findings.change(format_args!("write {:?}", dir.join(FILE)), write))
            .then_some(())?;
        let line = self
            .config
            .on_change
            .as_ref()
            .filter(|_| is_startable && (is_changed || dir.join(PENDING).exists()))?;
        let start = || self.run(line, name).and_then(|()| fs::remove_file(dir.join(PENDING)));
        findings.change(format_args!("run on_change for module {name:?}"), start).then_some(())
    }

    /// The operator has named a read-only path itself, so it may be a link, as `/etc/localtime` is.
    fn find_source(&self, path: &str) -> io::Result<Found> {
        if self.config.read_only_paths.iter().any(|allowed| allowed == path) {
            return Ok(if Path::new(path).try_exists()? { Found::Other } else { Found::Nothing });
        }
        tree::find(path)
    }

    /// The modules that have a Compose file here, and no container in `declaration`.
    pub(super) fn all_but(&self, declaration: &Declaration) -> Vec<String> {
        let is_wanted = |name: &String| {
            declaration
                .resources
                .iter()
                .any(|own| own.module == *name && matches!(own.item, Item::Container(_)))
        };
        let names = fs::read_dir(&self.root)
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.filter(|name| !is_wanted(name) && self.root.join(name).join(FILE).exists()).collect()
    }

    /// A file stays until its command has succeeded.
    pub(super) fn remove_all_but(&self, declaration: &Declaration, findings: &mut Findings) {
        for name in self.all_but(declaration) {
            let dir = self.root.join(&name);
            findings.change(format_args!("remove the Compose file of module {name:?}"), || {
                // If the module returns before this is through, it must be started again.
                data_dir::write(&System, &dir, PENDING, "")?;
                self.config.on_remove.as_ref().map_or(Ok(()), |line| self.run(line, &name))?;
                [FILE, PENDING].iter().try_for_each(|file| fs::remove_file(dir.join(file)))?;
                // What the operator has put beside the file stays.
                fs::remove_dir(&dir).or(Ok(()))
            });
        }
    }

    fn run(&self, line: &str, module: &str) -> io::Result<()> {
        let dir = self.root.join(module);
        foreign::check(module, &dir, line)?;
        let mut command = Command::new("sh");
        command.args(["-c", line]).current_dir(dir).env("MUSTER_MODULE", module);
        tool::run(&mut command, &[0], COMMAND_LIMIT).map(drop)
    }
}

/// In JSON's syntax, which every YAML reader takes alike: no text turns into a number or a boolean.
fn render(module: &[Declared], answers: &Answers) -> String {
    let mut services = BTreeMap::new();
    let mut volumes = BTreeMap::new();
    for resource in module {
        let Item::Container(container) = &resource.item else { continue };
        services.insert(&container.id, service(container, module, answers));
        let named = container
            .volumes
            .iter()
            .filter_map(|text| Volume::parse(text))
            .filter(|volume| volume.host_path().is_none());
        volumes.extend(named.map(|volume| (volume.source, json!({}))));
    }
    let document = format!("{:#}", json!({"services": services, "volumes": volumes}));
    let escaped = document.chars().map(|c| match c {
        // Compose would put in a variable of the host's.
        '$' => "$$".into(),
        // YAML refuses these, or takes them for line breaks.
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        c => c.to_string(),
    });
    format!(
        "# Written by the muster agent, which undoes any change.\n{}",
        escaped.collect::<String>()
    )
}

fn service(container: &Container<RunsAs>, module: &[Declared], answers: &Answers) -> Value {
    let mut env = container.env.clone();
    let mut service = json!({
        "image": container.image,
        "restart": "unless-stopped",
        "ports": container.ports,
        "volumes": mounts::of(container, module, answers),
    });
    // Never both: an image that is told through variables often has to start as root.
    match &container.identity {
        Some(RunsAs::Run { uid, gid }) => service["user"] = format!("{uid}:{gid}").into(),
        Some(RunsAs::Env { user_env, group_env, uid, gid }) => {
            env.extend([(user_env.clone(), uid.to_string()), (group_env.clone(), gid.to_string())])
        }
        None => {}
    }
    service["environment"] = json!(env);
    if let Some(command) = &container.command {
        service["command"] = json!(command);
    }
    service
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_told_its_user_in_one_way_and_text_stays_text() {
        let module: Vec<Declared> = serde_json::from_value(json!([
            {"module": "m", "type": "access", "id": "a", "path": "/a", "mode": "read-write", "taken": false},
            {"module": "m", "type": "container", "id": "told", "image": "i", "env": {"U": "0", "T": "${HOME}\u{85}\n"},
             "identity": {"mode": "env", "user_env": "U", "group_env": "G", "uid": 7, "gid": 8}},
            {"module": "m", "type": "container", "id": "run", "image": "i", "volumes": ["/a/b:/1", "/ab:/2", "v:/3:ro"],
             "identity": {"mode": "run", "uid": 7, "gid": 8}},
        ]))
        .unwrap();
        let text = render(&module, &Answers::default());
        assert!(text.contains(r#""T": "$${HOME}\u0085\n""#), "{text}");
        let file: Value = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
        let (told, run) = (&file["services"]["told"], &file["services"]["run"]);
        assert_eq!(
            json!([told["user"], told["environment"]["U"], told["environment"]["G"]]),
            json!([null, "7", "8"])
        );
        assert_eq!(json!([run["user"], run["environment"]]), json!(["7:8", {}]));
        let mounts: Vec<_> = run["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| json!([own["type"], own["read_only"]]))
            .collect();
        assert_eq!(
            json!([mounts, file["volumes"]]),
            json!([[["bind", true], ["bind", false], ["volume", true]], {"v": {}}])
        );
    }
}
