//! Reads what users write, and reports every problem at once.
//!
//! A part that is wrong is left out or stood in for, so that the rest can still be checked.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::forms::{Verdict, any_text, check_volume, is_port, is_word, must, one_of};
use super::layout::placeholders;
use super::values::{Field, Fields};
use super::*;
use crate::Quoted;
use crate::check::Problems;
use crate::limits::{DESCRIPTION_BYTES, DOCUMENT_ITEMS, ID_BYTES, MODULE_NAME_BYTES};

impl Manifest {
    /// `name` is the module's, unless it is empty. The result is whole only if no problem was noted.
    pub fn read(text: &str, name: &str, problems: &mut Problems) -> Self {
        let Some(mut fields) = Fields::of_document(text, "the manifest", problems) else {
            return Self::default();
        };
        let named = if name.is_empty() {
            fields.require("module", problems)
        } else {
            fields.take("module")
        };
        let is_same = |own: &str| name.is_empty() || own == name;
        let same = format!("{}, the name that it is stored under", Quoted(name));
        let module = named
            .and_then(|field| field.text(problems, must(is_same, &same)))
            .unwrap_or(name.into());
        if !is_module_name(&module) {
            let be = format!("1 to {MODULE_NAME_BYTES} lower-case letters, digits and dashes");
            problems.invalid("module", format_args!("{} must be {be}", Quoted(&module)));
        }
        let mut reader = Reader { problems, ids: BTreeSet::new() };
        let brief = format!("at most {DESCRIPTION_BYTES} bytes");
        let manifest = Self {
            module,
            description: reader.text(
                &mut fields,
                "description",
                must(|text| text.len() <= DESCRIPTION_BYTES, &brief),
            ),
            tools: fields.take("tools").and_then(|field| reader.tools(field)),
            accesses: reader.each(&mut fields, "accesses", Reader::access),
            resources: reader.each(&mut fields, "resources", Reader::resource),
        };
        fields.finish(problems);
        manifest.check_references(problems);
        manifest
    }

    fn check_references(&self, problems: &mut Problems) {
        let settings = Settings::default();
        let layout = Layout::new(self, &settings);
        let mut count = 0;
        for container in self.containers() {
            let id = Quoted(&container.id);
            let volumes = container
                .volumes
                .iter()
                .enumerate()
                .map(|(at, text)| (format!("volumes[{at}]"), text));
            let env =
                container.env.iter().map(|(key, text)| (format!("env.{}", Quoted(key)), text));
            let command = container
                .command
                .iter()
                .flat_map(Command::words)
                .map(|text| ("command".into(), text));
            let mut targets = BTreeSet::new();
            for (at, volume) in container.volumes.iter().enumerate() {
                if Volume::parse(volume)
                    .is_some_and(|volume| !targets.insert(path::clean(volume.target)))
                {
                    problems.invalid(
                        format_args!("resource {id}, volumes[{at}]"),
                        "has the target of an earlier volume",
                    );
                }
            }
            count += container.volumes.len();
            for (key, text) in volumes.chain(env).chain(command) {
                for (span, kind, name) in placeholders(text) {
                    count += usize::from(span.start > 0 || !key.starts_with("volumes"));
                    if layout.path_of(kind, name).is_none() {
                        let noun = if kind == "dir" { "directory" } else { kind };
                        problems.invalid(
                            format_args!("resource {id}, {key}"),
                            format_args!("the module has no {noun} {}", Quoted(name)),
                        );
                    }
                }
            }
        }
        if count > DOCUMENT_ITEMS {
            problems.invalid(
                "resources",
                format_args!("have more than {DOCUMENT_ITEMS} volumes and placeholders"),
            );
        }
        layout.validate(problems);
    }
}

impl Settings {
    /// Empty text is no settings. The result is whole only if no problem was noted.
    pub fn read(text: &str, problems: &mut Problems) -> Self {
        let document = Some(text).filter(|text| !text.trim().is_empty());
        let Some(mut fields) =
            document.and_then(|text| Fields::of_document(text, "the settings", problems))
        else {
            return Self::default();
        };
        let mut reader = Reader { problems, ids: BTreeSet::new() };
        let settings = Self {
            places: reader.placed(&mut fields, "places"),
            accesses: reader.placed(&mut fields, "accesses"),
        };
        fields.finish(problems);
        settings
    }
}

struct Reader<'a> {
    problems: &'a mut Problems,
    ids: BTreeSet<String>,
}

impl Reader<'_> {
    fn text(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        check: impl FnOnce(&str) -> Verdict,
    ) -> Option<String> {
        fields.take(key)?.text(self.problems, check)
    }

    fn each<T>(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        read: impl Fn(&mut Self, Field) -> Option<T>,
    ) -> Vec<T> {
        let items = fields.take(key).map(|field| field.list(self.problems)).unwrap_or_default();
        items.into_iter().filter_map(|item| read(self, item)).collect()
    }

    /// One that is wrong is left empty, so that the others keep their positions.
    fn texts(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        check: impl Fn(&str) -> Verdict,
    ) -> Vec<String> {
        self.each(fields, key, |reader, item| {
            Some(item.text(reader.problems, &check).unwrap_or_default())
        })
    }

    fn tools(&mut self, field: Field) -> Option<Tools> {
        let mut fields = field.object(self.problems)?;
        let runs_as =
            self.text(&mut fields, "runs_as", must(is_host_account, "the name of an account"));
        fields.finish(self.problems);
        Some(Tools { runs_as })
    }

    /// From here on its problems go by its id. If it has none, its position stands in.
    fn identified(&mut self, field: Field, noun: &str) -> Option<(String, Fields)> {
        let position = field.name.clone();
        let mut fields = field.object(self.problems)?;
        let be = format!(
            "1 to {MODULE_NAME_BYTES} letters, digits and any of -_. and start with neither - nor ."
        );
        let id = fields
            .require("id", self.problems)
            .and_then(|id| id.text(self.problems, must(is_id, &be)));
        let Some(id) = id else { return Some((position, fields)) };
        fields.prefix = format!("{noun} {}, ", Quoted(&id));
        if !self.ids.insert(id.clone()) {
            fields.refuse("id", "is also that of another resource or access", self.problems);
        }
        Some((id, fields))
    }

    /// One that was left blank must not pass for the default, or data would go elsewhere.
    fn path(&mut self, fields: &mut Fields) -> Option<String> {
        let is_given = fields.has("path");
        let path = self.text(fields, "path", path::check);
        if is_given && path.is_none() {
            fields.refuse("path", "is blank; give one, or leave the key out", self.problems);
        }
        path
    }

    fn refuse_identity(&mut self, fields: &mut Fields) {
        if fields.discard("identity") {
            fields.refuse("identity", "may stand only on a container", self.problems);
        }
    }

    fn access(&mut self, field: Field) -> Option<Access> {
        let (id, mut fields) = self.identified(field, "access")?;
        let path = self.path(&mut fields);
        let mode = match self.text(&mut fields, "mode", one_of(&["read", "read-write"])).as_deref()
        {
            Some("read-write") => Mode::ReadWrite,
            _ => Mode::Read,
        };
        self.refuse_identity(&mut fields);
        fields.finish(self.problems);
        Some(Access { id, path, mode })
    }

    fn resource(&mut self, field: Field) -> Option<Resource> {
        let (id, mut fields) = self.identified(field, "resource")?;
        let kind = fields.require("type", self.problems);
        let kind =
            kind.and_then(|kind| kind.text(self.problems, one_of(&["directory", "container"])));
        let resource = match &*kind? {
            "container" => Resource::Container(self.container(id, &mut fields)),
            _ => Resource::Directory { id, place: self.place(&mut fields, true) },
        };
        self.refuse_identity(&mut fields);
        fields.finish(self.problems);
        Some(resource)
    }

    fn place(&mut self, fields: &mut Fields, may_have_owner: bool) -> Place {
        let is_party = |name: &str| {
            is_host_account(name) || name.parse::<u32>().is_ok_and(|number| number < u32::MAX)
        };
        let is_owner = must(
            |owner| owner.splitn(2, ':').all(is_party),
            "USER or USER:GROUP, as names or numbers",
        );
        let path = self.path(fields);
        Place {
            path,
            owner: may_have_owner.then(|| self.text(fields, "owner", is_owner)).flatten(),
        }
    }

    fn placed(&mut self, fields: &mut Fields, key: &'static str) -> BTreeMap<String, Place> {
        let all = fields.take(key).and_then(|field| field.object(self.problems));
        let read = |(id, field): (String, Field)| {
            let mut fields = field.object(self.problems)?;
            fields.prefix = format!("{key} {}, ", Quoted(&id));
            let place = self.place(&mut fields, key == "places");
            fields.finish(self.problems);
            Some((id, place))
        };
        all.into_iter().flat_map(Fields::entries).filter_map(read).collect()
    }

    fn container(&mut self, id: String, fields: &mut Fields) -> Container<Telling> {
        let is_image =
            must(|image| is_word(image, "-_./:@", ID_BYTES), "an image's name, such as films:1");
        let image = fields
            .require("image", self.problems)
            .and_then(|image| image.text(self.problems, is_image));
        Container {
            id,
            image: image.unwrap_or_default(),
            command: fields.take("command").and_then(|field| self.command(field)),
            env: fields.take("env").and_then(|field| self.env(field)).unwrap_or_default(),
            ports: self.texts(fields, "ports", must(is_port, "[[ADDRESS:]HOST_PORT:]PORT[/udp]")),
            volumes: self.texts(fields, "volumes", check_volume),
            identity: fields.has("identity").then(|| self.telling(fields)),
        }
    }

    fn command(&mut self, field: Field) -> Option<Command> {
        if !field.value.is_array() {
            return field.text(self.problems, any_text).map(Command::Line);
        }
        let words = field.list(self.problems).into_iter();
        Some(Command::Words(words.filter_map(|word| word.text(self.problems, any_text)).collect()))
    }

    fn env(&mut self, field: Field) -> Option<BTreeMap<String, String>> {
        let all = field.object(self.problems)?;
        let entry = |(key, field): (String, Field)| {
            if !is_word(&key, "-_.", ID_BYTES) {
                self.problems
                    .invalid(&field.name, "must be named with letters, digits and any of -_.");
            }
            Some((key, field.text(self.problems, any_text)?))
        };
        Some(all.entries().filter_map(entry).collect())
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
