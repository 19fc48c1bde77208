//! Turns one service of a Compose file into a container.

use std::collections::BTreeMap;

use muster_proto::Quoted;
use muster_proto::module::{Volume, check_container_key, is_id};
use serde_json::{Map, Value, json};

use super::variables::{holds_password, looks_secret};
use super::{Import, slug};

/// The variables by which images are told their user and their group.
const IDENTITY_VARIABLES: [(&str, &str); 5] = [
    ("PUID", "PGID"),
    ("UID", "GID"),
    ("USER_ID", "GROUP_ID"),
    ("USER_UID", "USER_GID"),
    ("USERMAP_UID", "USERMAP_GID"),
];
const LONG_VOLUME_KEYS: [&str; 10] = [
    "type",
    "source",
    "target",
    "read_only",
    "bind",
    "volume",
    "selinux",
    "propagation",
    "nocopy",
    "create_host_path",
];
/// Only Docker Desktop acts on these.
const DESKTOP_OPTIONS: [&str; 3] = ["cached", "delegated", "consistent"];

pub(super) struct Container {
    pub(super) id: String,
    /// All but the volumes.
    pub(super) keys: Map<String, Value>,
    /// In the short form, with absolute paths.
    pub(super) volumes: Vec<String>,
    /// The variables whose values are to stay on the host.
    pub(super) withheld: Vec<String>,
}

impl Container {
    pub(super) fn has_identity(&self) -> bool {
        self.keys.contains_key("identity")
    }
}

/// One item stands for a list of it.
pub(super) fn items(value: Option<Value>) -> Vec<Value> {
    match value {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        Some(one) => vec![one],
    }
}

impl Import {
    pub(super) fn container(
        &mut self,
        id: &str,
        mut service: Map<String, Value>,
    ) -> Option<Container> {
        let at = format!("service {}", Quoted(id));
        if !is_id(id) || !service.contains_key("image") {
            let cause = if is_id(id) { "names no image" } else { "has a name that is no id" };
            self.note(&at, format_args!("is left out, since it {cause}"));
            return None;
        }
        let mut container = Container {
            id: id.into(),
            keys: Map::new(),
            volumes: Vec::new(),
            withheld: Vec::new(),
        };
        let mut env = self.environment(&at, service.remove("environment"), &mut container);
        for (key, value) in &mut service {
            self.expand(&format!("{at}, {key}"), value);
        }
        let identity = self.identity(&at, service.remove("user"), &mut env);
        container.keys.extend(identity.map(|identity| ("identity".into(), identity)));
        container.keys.insert("env".into(), json!(env));

        let mut tmpfs = items(service.remove("tmpfs"));
        for volume in items(service.remove("volumes")) {
            match volume["target"].as_str().filter(|_| volume["type"] == "tmpfs") {
                Some(target) => tmpfs.push(tmpfs_entry(target, &volume["tmpfs"])),
                None => container.volumes.extend(self.volume(&at, id, volume)),
            }
        }
        service.extend((!tmpfs.is_empty()).then(|| ("tmpfs".into(), tmpfs.into())));
        let mut env_files = items(service.remove("env_file"));
        for file in &mut env_files {
            self.make_absolute(if file.is_object() { &mut file["path"] } else { file });
        }
        service.extend((!env_files.is_empty()).then(|| ("env_file".into(), env_files.into())));
        for (key, value) in service.into_iter().filter(|(key, _)| !key.starts_with("x-")) {
            let kept = self.what_is_sound(&at, value, |part| check_container_key(&key, part));
            container.keys.extend(kept.map(|value| (key, value)));
        }
        Some(container)
    }

    /// Keeps as much of a list or an object as `check` finds no problem in, and notes the rest.
    pub(super) fn what_is_sound(
        &mut self,
        at: &str,
        value: Value,
        check: impl Fn(&Value) -> Vec<String>,
    ) -> Option<Value> {
        if check(&value).is_empty() {
            return Some(value);
        }
        let mut is_sound = |part: Value| {
            let problems = check(&part);
            problems.iter().for_each(|problem| self.note_left_out(at, problem));
            problems.is_empty()
        };
        let kept = match value {
            Value::Array(mut items) => {
                items.retain(|item| is_sound(json!([item])));
                (!items.is_empty()).then(|| items.into())
            }
            Value::Object(mut keys) => {
                keys.retain(|key, value| is_sound(json!({key: value})));
                (!keys.is_empty()).then(|| keys.into())
            }
            other => is_sound(other.clone()).then_some(other),
        };
        kept.filter(|kept: &Value| is_sound(kept.clone()))
    }

    fn environment(
        &mut self,
        at: &str,
        given: Option<Value>,
        container: &mut Container,
    ) -> BTreeMap<String, String> {
        let entries: Vec<(String, Option<String>)> = match given {
            Some(Value::Object(all)) => {
                let text = |value: Value| match value {
                    Value::Null => None,
                    Value::String(text) => Some(text),
                    other => Some(other.to_string()),
                };
                all.into_iter().map(|(name, value)| (name, text(value))).collect()
            }
            other => {
                let entry = |text: &str| match text.split_once('=') {
                    Some((name, value)) => (name.into(), Some(value.into())),
                    None => (text.into(), None),
                };
                items(other).iter().filter_map(Value::as_str).map(entry).collect()
            }
        };
        let mut env = BTreeMap::new();
        for (name, value) in entries {
            let at = format!("{at}, environment.{name}");
            // A name without a value takes that of the variable.
            let value = self.variables.expand(&value.unwrap_or_else(|| format!("${{{name}}}")));
            let is_secret = looks_secret(&name) || holds_password(&value.text);
            if !value.secret.is_empty() || (is_secret && value.has_variable) {
                container.withheld.push(name);
                continue;
            }
            if is_secret {
                self.note(
                    &at,
                    "looks secret, and the cluster would store it in clear; use env_file",
                );
            }
            if !IDENTITY_VARIABLES.iter().any(|(user, group)| [user, group].contains(&&&*name)) {
                self.note_unexpanded(&at, &value);
            }
            env.insert(name, value.text);
        }
        env
    }

    fn identity(
        &mut self,
        at: &str,
        user: Option<Value>,
        env: &mut BTreeMap<String, String>,
    ) -> Option<Value> {
        let user = user.map(|user| user.as_str().map_or(user.to_string(), Into::into));
        let is_root = |user: &String| matches!(user.split(':').next(), Some("0" | "root"));
        if user.as_ref().is_some_and(is_root) {
            self.note_left_out(
                at,
                "user: a container runs as its image says, or as the module's identity",
            );
        }
        let mut pairs = IDENTITY_VARIABLES.into_iter();
        let told = pairs.find(|(user, group)| env.contains_key(*user) && env.contains_key(*group));
        let told_numbers = told.and_then(|(user, group)| {
            Some(format!("{}:{}", env.remove(user)?, env.remove(group)?))
        });
        let (identity, former) = match (user.filter(|user| !is_root(user)), told.zip(told_numbers))
        {
            (Some(user), _) => (json!({"user": "run"}), user),
            (None, Some(((user, group), numbers))) => {
                (json!({"user": format!("env:{user}"), "group": format!("env:{group}")}), numbers)
            }
            (None, None) => return None,
        };
        self.note(at, format_args!("ran as {former}, and now runs as the module's identity"));
        Some(identity)
    }

    /// muster never makes the source of a mount, whatever `create_host_path` says.
    fn note_ignored_keys(&mut self, at: &str, long_volume: &Value) {
        let inner = ["bind", "volume"].iter().filter_map(|key| long_volume[key].as_object());
        let keys = inner.chain(long_volume.as_object()).flat_map(Map::keys);
        for key in keys.filter(|key| !LONG_VOLUME_KEYS.contains(&&***key)) {
            let target = &long_volume["target"];
            self.note_left_out(at, &format!("volumes: {} of the volume at {target}", Quoted(key)));
        }
    }

    fn volume(&mut self, at: &str, id: &str, given: Value) -> Option<String> {
        let text = match given.as_str() {
            Some(text) => text.to_owned(),
            None => {
                self.note_ignored_keys(at, &given);
                muster_proto::module::short_volume(&given)
            }
        };
        let text = if text.contains(':') {
            text
        } else {
            let name = format!("{id}-{}", slug(&text));
            self.note(
                at,
                format_args!("has an anonymous volume, which becomes the new volume {name}"),
            );
            format!("{name}:{text}")
        };
        let volume =
            Volume::parse(&text).unwrap_or(Volume { source: &text, target: "", option: None });
        let mut source = Value::from(volume.source);
        if volume.source.starts_with(['.', '/']) {
            self.make_absolute(&mut source);
        }
        let options: Vec<_> =
            volume.options().filter(|own| !DESKTOP_OPTIONS.contains(own)).collect();
        let options = Some(options.join(",")).filter(|all| !all.is_empty());
        let parts = [source.as_str(), Some(volume.target), options.as_deref()];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(":");
        let check = |list: &Value| check_container_key("volumes", list);
        self.what_is_sound(at, json!([text]), check).map(|_| text)
    }
}

fn tmpfs_entry(target: &str, options: &Value) -> Value {
    let option = |key: &str| {
        let value = options.get(key)?;
        Some(format!("{key}={}", value.as_str().map_or(value.to_string(), Into::into)))
    };
    let options: Vec<_> = ["size", "mode"].into_iter().filter_map(option).collect();
    if options.is_empty() {
        target.into()
    } else {
        format!("{target}:{}", options.join(",")).into()
    }
}
