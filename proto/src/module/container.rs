//! Reads one container of a manifest.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::forms::{check_volume, is_word, must};
use super::read::Reader;
use super::shape::{self, Shape, read_keys};
use super::values::{Field, Fields};
use super::{Container, Port, Telling, keys};
use crate::check::Problems;
use crate::limits::ID_BYTES;

/// Checks one key that a container takes from Compose, apart from all others. Returns each problem.
pub fn check_container_key(key: &str, value: &Value) -> Vec<String> {
    let mut problems = Problems::default();
    let container = serde_json::json!({"image": "i", key: value});
    if let Some(mut fields) = Fields::of_document(&container.to_string(), key, &mut problems) {
        Reader::new(&mut problems).container(String::new(), &mut fields);
        fields.finish(&mut problems);
    }
    lines(problems)
}

/// Checks a manifest's `networks`, and returns each problem.
pub fn check_networks(networks: &Map<String, Value>) -> Vec<String> {
    let mut problems = Problems::default();
    let field = Field { name: "networks".into(), value: networks.clone().into() };
    keys::NETWORKS.read(field, &mut problems);
    lines(problems)
}

fn lines(problems: Problems) -> Vec<String> {
    problems.into_listed().into_iter().map(|(field, cause)| format!("{field}: {cause}")).collect()
}

impl Reader<'_> {
    pub(super) fn container(&mut self, id: String, fields: &mut Fields) -> Container<Telling> {
        let is_image =
            must(|image| is_word(image, "-_./:@", ID_BYTES), "an image's name, such as films:1");
        let image = fields
            .require("image", self.problems)
            .and_then(|image| image.text(self.problems, is_image));
        for (key, cause) in keys::REFUSED {
            if fields.discard(key) {
                fields.refuse(key, cause, self.problems);
            }
        }
        let container = Container {
            id,
            image: image.unwrap_or_default(),
            command: self.shaped(fields, "command", &Shape::Command),
            env: self.env(fields),
            ports: self.ports(fields),
            volumes: self.each(fields, "volumes", Self::volume),
            identity: fields.has("identity").then(|| self.telling(fields)),
            extras: Default::default(),
        };
        let extras = read_keys(fields, keys::CONTAINER, self.problems);
        Container { extras: serde_json::from_value(extras.into()).unwrap_or_default(), ..container }
    }

    /// `T` must be able to hold every value of `shape`.
    pub(super) fn shaped<T: DeserializeOwned>(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        shape: &Shape,
    ) -> Option<T> {
        serde_json::from_value(shape.read(fields.take(key)?, self.problems)?).ok()
    }

    /// `environment` is Compose's name for `env`.
    pub(super) fn env(&mut self, fields: &mut Fields) -> BTreeMap<String, String> {
        let key = if fields.has("environment") { "environment" } else { "env" };
        if key != "env" && fields.discard("env") {
            fields.refuse("env", "cannot go with environment, its other name", self.problems);
        }
        self.shaped(fields, key, &keys::ENV).unwrap_or_default()
    }

    pub(super) fn ports(&mut self, fields: &mut Fields) -> Vec<String> {
        self.each(fields, "ports", Self::port)
    }

    /// One that is wrong is left empty, so that the others keep their positions.
    fn port(&mut self, field: Field) -> Option<String> {
        let be = "[[ADDRESS:]HOST_PORT:]PORT[/udp], with ranges that ascend and are equally long";
        let check = must(|text| Port::parse(text).is_some(), be);
        let short = self.shortened(field, &keys::LONG_PORT, short_port);
        Some(short.and_then(|field| field.text(self.problems, check)).unwrap_or_default())
    }

    /// One that is wrong is left empty, so that the others keep their positions.
    fn volume(&mut self, field: Field) -> Option<String> {
        let short = self.shortened(field, &keys::LONG_VOLUME, short_volume);
        Some(short.and_then(|field| field.text(self.problems, check_volume)).unwrap_or_default())
    }

    fn shortened(
        &mut self,
        field: Field,
        long_form: &Shape,
        shorten: fn(&Value) -> String,
    ) -> Option<Field> {
        if !field.value.is_object() {
            return Some(field);
        }
        let name = field.name.clone();
        Some(Field { name, value: shorten(&long_form.read(field, self.problems)?).into() })
    }

    /// One that is wrong still counts as declared.
    fn telling(&mut self, container: &mut Fields) -> Telling {
        let name = format!("{}identity", container.prefix);
        let field = container.take("identity").unwrap_or(Field { name, value: Value::Null });
        let Some(mut fields) = field.object(self.problems) else {
            return Telling { user: String::new(), group: None };
        };
        let is_variable = |form: &str| {
            form.strip_prefix("env:").is_some_and(|name| {
                is_word(name, "_", ID_BYTES)
                    && !name.starts_with(|first: char| first.is_ascii_digit())
                    && !name.contains(|c: char| c.is_ascii_lowercase())
            })
        };
        let form = "env:NAME, with a NAME of capitals, digits and _ that starts with no digit";
        let either = format!("run, or {form}");
        let user = fields.require("user", self.problems);
        let user = user.and_then(|user| {
            user.text(self.problems, must(|user| user == "run" || is_variable(user), &either))
        });
        let has_group = fields.has("group");
        if user.as_deref() == Some("run") && has_group {
            fields.refuse("group", "cannot go with the user run, which sets both", self.problems);
        }
        let group = self.text(&mut fields, "group", must(is_variable, form));
        match (&user, &group) {
            (Some(user), None) if user != "run" => {
                fields.refuse("group", "is required, as env:NAME", self.problems)
            }
            (Some(user), Some(group)) if user == group => {
                fields.refuse("group", "must name another variable than user does", self.problems)
            }
            _ => {}
        }
        fields.finish(self.problems);
        Telling { user: user.unwrap_or_default(), group }
    }
}

fn short_port(long: &Value) -> String {
    let part = |key: &str| long[key].as_str().unwrap_or_default();
    let outside = match (part("host_ip"), part("published")) {
        ("", "") => String::new(),
        ("", port) => format!("{port}:"),
        (address, port) if address.contains(':') => {
            format!("[{}]:{port}:", address.trim_matches(['[', ']']))
        }
        (address, port) => format!("{address}:{port}:"),
    };
    match part("protocol") {
        "" | "tcp" => format!("{outside}{}", part("target")),
        protocol => format!("{outside}{}/{protocol}", part("target")),
    }
}

/// Spells a volume of Compose's long form in the short one, without checking it.
pub fn short_volume(long: &Value) -> String {
    let is_set = |flag: &Value| *flag == true || flag.as_str().and_then(shape::flag) == Some(true);
    let options = [
        is_set(&long["read_only"]).then_some("ro"),
        is_set(&long["volume"]["nocopy"]).then_some("nocopy"),
        long["bind"]["selinux"].as_str(),
        long["bind"]["propagation"].as_str().filter(|mode| *mode != "rprivate"),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(",");
    let options = Some(&*options).filter(|all| !all.is_empty());
    let parts = [long["source"].as_str(), long["target"].as_str(), options];
    parts.into_iter().flatten().collect::<Vec<_>>().join(":")
}
