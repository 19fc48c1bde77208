//! Reads what users write, and reports every problem at once.
//!
//! A part that is wrong is left out or stood in for, so that the rest can still be checked.

use std::collections::{BTreeMap, BTreeSet};

use super::forms::{Verdict, must, one_of};
use super::placeholders::placeholders;
use super::shape::Shape;
use super::values::{Field, Fields};
use super::*;
use crate::Quoted;
use crate::check::Problems;
use crate::limits::{DESCRIPTION_BYTES, DOCUMENT_ITEMS, MODULE_NAME_BYTES};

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
        let mut reader = Reader::new(problems);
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
            secrets: reader.shaped(&mut fields, "secrets", &keys::SECRETS).unwrap_or_default(),
            networks: reader.shaped(&mut fields, "networks", &keys::NETWORKS).unwrap_or_default(),
            resources: reader.each(&mut fields, "resources", Reader::resource),
        };
        fields.finish(problems);
        manifest.check_references(problems);
        manifest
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
        let mut reader = Reader::new(problems);
        let settings = Self {
            places: reader.placed(&mut fields, "places"),
            accesses: reader.placed(&mut fields, "accesses"),
            containers: reader.overrides(&mut fields),
            stopped: reader.shaped(&mut fields, "stopped", &Shape::Flag).unwrap_or(false),
            run_as: reader.text(&mut fields, "run_as", |text| text.parse::<Account>().map(drop)),
        };
        fields.finish(problems);
        let values = settings.containers.values().flat_map(|own| own.env.values());
        if values.flat_map(|text| placeholders(text)).count() > DOCUMENT_ITEMS {
            let cause = format_args!("have more than {DOCUMENT_ITEMS} placeholders");
            problems.invalid("containers", cause);
        }
        settings
    }
}

pub(super) struct Reader<'a> {
    pub(super) problems: &'a mut Problems,
    ids: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(problems: &'a mut Problems) -> Self {
        Self { problems, ids: BTreeSet::new() }
    }

    pub(super) fn text(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        check: impl FnOnce(&str) -> Verdict,
    ) -> Option<String> {
        fields.take(key)?.text(self.problems, check)
    }

    pub(super) fn each<T>(
        &mut self,
        fields: &mut Fields,
        key: &'static str,
        read: impl Fn(&mut Self, Field) -> Option<T>,
    ) -> Vec<T> {
        let items = fields.take(key).map(|field| field.list(self.problems)).unwrap_or_default();
        items.into_iter().filter_map(|item| read(self, item)).collect()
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
            "container" => Resource::Container(self.container(id, &mut fields).into()),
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

    fn overrides(&mut self, fields: &mut Fields) -> BTreeMap<String, Overrides> {
        let all = fields.take("containers").and_then(|field| field.object(self.problems));
        let read = |(id, field): (String, Field)| {
            let mut fields = field.object(self.problems)?;
            fields.prefix = format!("containers {}, ", Quoted(&id));
            let env = self.env(&mut fields);
            let has_ports = fields.has("ports");
            let ports = Some(self.ports(&mut fields)).filter(|_| has_ports);
            fields.finish(self.problems);
            Some((id, Overrides { env, ports }))
        };
        all.into_iter().flat_map(Fields::entries).filter_map(read).collect()
    }
}
