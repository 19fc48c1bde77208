//! The text of a module's Compose file.

use std::collections::BTreeMap;
use std::path::Path;

use muster_proto::module::{Container, OWN_LABELS, RunsAs, Volume};
use serde_json::{Value, json};

use super::answers::Answers;
use super::compose_command::Dialect;
use super::module::Module;
use super::mounts;

/// In JSON's syntax, which every YAML reader takes alike: no text turns into a number or a boolean.
pub(super) fn render(module: &Module, answers: &Answers, dialect: Dialect) -> String {
    let mut services = BTreeMap::new();
    let mut volumes = BTreeMap::new();
    let mut networks = module.declared.networks.clone();
    for container in module.containers() {
        services.insert(&container.id, service(container, module, answers, dialect));
        let named = container
            .volumes
            .iter()
            .filter_map(|text| Volume::parse(text))
            .filter(|volume| volume.host_path().is_none());
        volumes.extend(named.map(|volume| (volume.source, json!({}))));
        for name in container.extras.networks.keys() {
            networks.entry(name).or_insert(json!({}));
        }
    }
    let mut document = json!({"services": services, "volumes": volumes});
    if !networks.is_empty() {
        document["networks"] = networks.into();
    }
    let document = format!("{document:#}");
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

fn service(
    container: &Container<RunsAs>,
    module: &Module,
    answers: &Answers,
    dialect: Dialect,
) -> Value {
    let mut extras = container.extras.clone();
    // The agent registers the services, and the secrets are among the mounts.
    extras.services.clear();
    extras.secrets.clear();
    // Compose 1 knows only a list of paths.
    let env_files: Vec<String> = std::mem::take(&mut extras.env_file)
        .into_iter()
        .filter(|file| file.required != Some(false) || Path::new(&file.path).exists())
        .map(|file| file.path)
        .collect();
    let mut service = json!(extras);
    if !env_files.is_empty() {
        service["env_file"] = env_files.into();
    }
    let mounts = mounts::of(container, module, answers);
    service["image"] = json!(container.image);
    service["restart"] = module.restart_policy(container).into();
    service["ports"] = json!(container.ports);
    service["volumes"] = mounts.iter().map(|mount| mount.spelled(dialect)).collect();
    let mut env = container.env.clone();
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
    // Compose makes a container anew when its labels change.
    if let index @ 1.. = module.declared.restart_index {
        let mut labels = service["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(format!("{OWN_LABELS}restarted"), index.to_string().into());
        service["labels"] = labels.into();
    }
    service
}

#[cfg(test)]
mod tests {
    use muster_proto::module::Declaration;

    use super::*;

    fn rendered(declaration: Value, dialect: Dialect) -> (String, Value) {
        let declaration: Declaration = serde_json::from_value(declaration).unwrap();
        let text = render(&(&declaration).into(), &Answers::default(), dialect);
        let file = serde_json::from_str(text.split_once('\n').unwrap().1).unwrap();
        (text, file)
    }

    #[test]
    fn a_service_is_told_its_user_in_one_way_and_text_stays_text() {
        let resources = json!([
            {"module": "m", "type": "access", "id": "a", "path": "/a", "mode": "read-write", "taken": false},
            {"module": "m", "type": "container", "id": "told", "image": "i", "env": {"U": "0", "T": "${HOME}\u{85}\n"},
             "identity": {"mode": "env", "user_env": "U", "group_env": "G", "uid": 7, "gid": 8}},
            {"module": "m", "type": "container", "id": "run", "image": "i", "volumes": ["/a/b:/1", "/ab:/2", "v:/3:ro"],
             "identity": {"mode": "run", "uid": 7, "gid": 8}},
        ]);
        let (text, file) = rendered(json!({"resources": resources}), Dialect::Version1);
        assert!(text.contains(r#""T": "$${HOME}\u0085\n""#), "{text}");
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

    #[test]
    fn each_compose_gets_the_mounts_that_it_reads() {
        let declaration = json!({
            "modules": [{"module": "m", "secrets": {"s": {"file": "/s"}}}],
            "resources": [
                {"module": "m", "type": "directory", "id": "d", "path": "/d", "owner": "7:7"},
                {"module": "m", "type": "directory", "id": "other", "path": "/other"},
                {"module": "m", "type": "container", "id": "c", "image": "i",
                 "identity": {"mode": "run", "uid": 7, "gid": 7},
                 "volumes": ["/d:/1:ro,z", "/other:/2:z"], "secrets": [{"source": "s"}]}],
        });
        let volumes =
            |dialect| rendered(declaration.clone(), dialect).1["services"]["c"]["volumes"].take();
        let old = volumes(Dialect::Version1);
        let secret =
            json!({"type": "bind", "source": "/s", "target": "/run/secrets/s", "read_only": true});
        assert_eq!(json!([old[0], old[1]["bind"], old[2]]), json!(["/d:/1:ro,z", null, secret]));
        let new = volumes(Dialect::Current);
        assert_eq!(
            json!([new[0]["bind"], new[1]["bind"]]),
            json!([{"create_host_path": false, "selinux": "z"}, {"create_host_path": false}])
        );
    }
}
