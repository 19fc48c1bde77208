//! What a container mounts, and where it may write.
//!
//! An image that starts as root heeds no owner and no ACL, so only a read-only mount keeps it from
//! changing a folder that is not taken.

use muster_proto::module::path::{clean, is_within};
use muster_proto::module::{Container, Item, Mode, RunsAs, Volume};
use serde_json::{Value, json};

use super::answers::Answers;
use super::compose_command::Dialect;
use super::directories::made_for;
use super::module::Module;
use super::tree::{self, Found};

pub(super) struct Mount<'a> {
    source: String,
    target: String,
    read_only: bool,
    /// The volume's other options.
    options: Vec<&'a str>,
}

impl Mount<'_> {
    fn read_only(source: &str, target: String) -> Self {
        Self { source: source.into(), target, read_only: true, options: Vec::new() }
    }

    fn is_bind(&self) -> bool {
        self.source.starts_with('/')
    }

    /// In the long form wherever Compose has one, since with the short form Docker makes a source that
    /// is missing. A disk that is not mounted would then be stood in for by the root file system.
    pub(super) fn spelled(&self, dialect: Dialect) -> Value {
        let Self { source, target, read_only, options } = self;
        let option = |names: &[&str]| options.iter().find(|own| names.contains(own));
        let label = option(&["z", "Z"]).filter(|_| self.is_bind());
        if label.is_some() && dialect == Dialect::Version1 {
            let mode = if *read_only { "ro" } else { "rw" };
            return format!("{source}:{target}:{mode},{}", options.join(",")).into();
        }
        let kind = if self.is_bind() { "bind" } else { "volume" };
        let mut long =
            json!({"type": kind, "source": source, "target": target, "read_only": read_only});
        let details = [
            (
                "create_host_path",
                (self.is_bind() && dialect == Dialect::Current).then_some(json!(false)),
            ),
            ("selinux", label.map(|own| json!(own))),
            ("propagation", option(&["rslave", "slave"]).map(|own| json!(own))),
            ("nocopy", option(&["nocopy"]).map(|_| json!(true))),
        ];
        for (key, value) in details {
            if let Some(value) = value {
                long[kind][key] = value;
            }
        }
        long
    }
}

/// The container's volumes and secrets, and a read-only mount over each declined folder inside those
/// that it may write.
pub(super) fn of<'a>(
    container: &'a Container<RunsAs>,
    module: &Module,
    answers: &Answers,
) -> Vec<Mount<'a>> {
    let mount = |volume: Volume<'a>| {
        let is_declined = is_declined(volume.source, container, module, answers);
        let may_relabel = !is_declined && may_change(volume.source, module, answers);
        let is_kept = |option: &&str| match *option {
            "ro" | "rw" => false,
            "z" | "Z" => may_relabel,
            _ => true,
        };
        Mount {
            source: volume.source.into(),
            target: volume.target.into(),
            read_only: volume.is_read_only()
                || widest_use(volume.source, module) == Some(Mode::Read)
                || is_declined,
            options: volume.options().filter(is_kept).collect(),
        }
    };
    let volumes = container.volumes.iter().filter_map(|text| Volume::parse(text));
    let mut mounts: Vec<Mount> = volumes.map(mount).collect();
    mounts
        .extend(module.secrets_of(container).map(|(path, target)| Mount::read_only(path, target)));
    let writable = mounts.iter().filter(|mount| mount.is_bind() && !mount.read_only);
    let covers: Vec<Mount> = writable.flat_map(|mount| covers(mount, &mounts, answers)).collect();
    mounts.extend(covers);
    mounts
}

/// Whether the labels of SELinux may be changed on all that `path` holds.
pub(super) fn may_change(path: &str, module: &Module, answers: &Answers) -> bool {
    let has_identity =
        module.declared.run_as.is_none() && module.containers().any(|own| own.identity.is_some());
    let was_made = |path: &str| match tree::find(path) {
        Ok(Found::Directory(found)) => {
            made_for(&found).is_some_and(|(own, _)| own == module.name())
        }
        _ => false,
    };
    let mut holders = module.directories().filter(|own| is_within(path, &own.path));
    let is_own = holders.any(|own| (has_identity && own.owner.is_some()) || was_made(&own.path));
    (is_own || answers.taken_ancestors(path).next().is_some())
        && answers.declined_below(path).next().is_none()
}

fn widest_use(path: &str, module: &Module) -> Option<Mode> {
    let places = module.resources.iter().filter_map(|resource| match &resource.item {
        Item::Access(folder) if folder.taken == Some(true) => Some((&folder.path, folder.mode)),
        Item::Access(folder) => Some((&folder.path, Mode::Read)),
        Item::Directory(directory) => Some((&directory.path, Mode::ReadWrite)),
        Item::Container(_) => None,
    });
    places.filter(|(place, _)| is_within(path, place)).map(|(_, mode)| mode).max()
}

/// A directory that belongs to the module's identity is the module's, even in a declined folder. One that
/// belongs to an account of the host is not.
fn is_declined(
    path: &str,
    container: &Container<RunsAs>,
    module: &Module,
    answers: &Answers,
) -> bool {
    let Some(folder) = answers.declined_around(path) else { return false };
    let identity = container.identity.as_ref().filter(|_| module.declared.run_as.is_none());
    let Some(RunsAs::Run { uid, gid } | RunsAs::Env { uid, gid, .. }) = identity else {
        return true;
    };
    let identity = Some(format!("{uid}:{gid}"));
    !module.directories().any(|directory| {
        directory.owner == identity
            && is_within(path, &directory.path)
            && is_within(&directory.path, folder)
    })
}

/// A folder needs no cover where another of `all` hides it.
fn covers(outer: &Mount, all: &[Mount], answers: &Answers) -> Vec<Mount<'static>> {
    let outer_target = clean(&outer.target);
    let cover = |folder: &str| {
        Mount::read_only(
            folder,
            clean(&format!("{outer_target}/{}", &folder[outer.source.len()..])),
        )
    };
    let is_hidden = |cover: &Mount| {
        let mut targets = all.iter().map(|other| clean(&other.target));
        targets.any(|target| target.len() > outer_target.len() && is_within(&cover.target, &target))
    };
    let exists = |folder: &&str| matches!(tree::find(folder), Ok(Found::Directory(_)));
    let folders = answers.declined_below(&outer.source).filter(exists);
    folders.map(cover).filter(|cover| !is_hidden(cover)).collect()
}

#[cfg(test)]
mod tests {
    use muster_proto::module::Declaration;

    use super::*;

    /// Each mount's target, followed by `:ro` if it is read-only.
    fn targets(volumes: &[String], answers: &Answers) -> Vec<String> {
        let declaration: Declaration = serde_json::from_value(json!({"resources": [
            {"module": "m", "type": "container", "id": "c", "image": "i", "volumes": volumes,
             "identity": {"mode": "run", "uid": 7, "gid": 7}},
            {"module": "m", "type": "directory", "id": "own", "path": "/no/own", "owner": "7:7"},
            {"module": "m", "type": "directory", "id": "bare", "path": "/no/bare"},
        ]}))
        .unwrap();
        let module = Module::from(&declaration);
        let container = module.containers().next().unwrap();
        let shown = |mount: Mount| mount.target + if mount.read_only { ":ro" } else { "" };
        of(container, &module, answers).into_iter().map(shown).collect()
    }

    #[test]
    fn the_nearest_answer_decides_however_a_path_is_spelled() {
        let answers = [("/no", false), ("/no/yes", true), ("/no/own/no", false)].into();
        for (source, expected) in [
            ("/no", "/t:ro"),
            ("/no/below", "/t:ro"),
            ("/no/bare", "/t:ro"),
            ("/no/own/no", "/t:ro"),
            ("/no/own/data", "/t"),
            ("/no/yes/below", "/t"),
            ("/nothing", "/t"),
        ] {
            assert_eq!(targets(&[format!("{source}:/t")], &answers), [expected], "{source}");
        }
    }

    #[test]
    fn a_declined_folder_inside_a_mount_is_covered() {
        let scratch = tempfile::TempDir::new().unwrap();
        let top = scratch.path().canonicalize().unwrap().display().to_string();
        let [docs, hidden, absent] =
            ["docs", "hidden", "absent"].map(|name| format!("{top}/{name}"));
        std::fs::create_dir(&docs).unwrap();
        std::fs::create_dir(&hidden).unwrap();
        let answers = [(&*docs, false), (&*hidden, false), (&*absent, false)].into();
        let volumes = [format!("{top}:/t/"), format!("{top}:/r:ro"), "cache:/t/hidden".into()];
        assert_eq!(targets(&volumes, &answers), ["/t/", "/r:ro", "/t/hidden", "/t/docs:ro"]);
    }
}
