//! What a container mounts, and where it may write.
//!
//! An image that starts as root heeds no owner and no ACL, so only a read-only mount keeps it from
//! changing a folder that is not taken.

use muster_proto::module::path::{clean, is_within};
use muster_proto::module::{Container, Declared, Item, Mode, RunsAs, Volume};
use serde::Serialize;

use super::answers::Answers;
use super::directories;
use super::tree::{self, Found};

/// A volume in Compose's long form, with which Docker does not make a source that is missing.
#[derive(Serialize)]
pub(super) struct Mount {
    r#type: &'static str,
    source: String,
    target: String,
    read_only: bool,
}

/// The container's volumes, and a read-only one over each declined folder inside those that it may
/// write.
pub(super) fn of(
    container: &Container<RunsAs>,
    module: &[Declared],
    answers: &Answers,
) -> Vec<Mount> {
    let mount = |volume: Volume| Mount {
        r#type: if volume.host_path().is_some() { "bind" } else { "volume" },
        source: volume.source.into(),
        target: volume.target.into(),
        read_only: volume.option == Some("ro")
            || widest_use(volume.source, module) == Some(Mode::Read)
            || is_declined(volume.source, container, module, answers),
    };
    let volumes = container.volumes.iter().filter_map(|text| Volume::parse(text));
    let mut mounts: Vec<Mount> = volumes.map(mount).collect();
    let writable = mounts.iter().filter(|mount| mount.r#type == "bind" && !mount.read_only);
    let covers: Vec<Mount> = writable.flat_map(|mount| covers(mount, &mounts, answers)).collect();
    mounts.extend(covers);
    mounts
}

fn widest_use(path: &str, module: &[Declared]) -> Option<Mode> {
    let places = module.iter().filter_map(|resource| match &resource.item {
        Item::Access(folder) if folder.taken == Some(true) => Some((&folder.path, folder.mode)),
        Item::Access(folder) => Some((&folder.path, Mode::Read)),
        Item::Directory(directory) => Some((&directory.path, Mode::ReadWrite)),
        Item::Container(_) => None,
    });
    places.filter(|(place, _)| is_within(path, place)).map(|(_, mode)| mode).max()
}

/// A directory that belongs to the module's identity is the module's, even in a declined folder.
fn is_declined(
    path: &str,
    container: &Container<RunsAs>,
    module: &[Declared],
    answers: &Answers,
) -> bool {
    let Some(folder) = answers.declined_around(path) else { return false };
    let Some(RunsAs::Run { uid, gid } | RunsAs::Env { uid, gid, .. }) = &container.identity else {
        return true;
    };
    let identity = Some(format!("{uid}:{gid}"));
    !directories::of(module).any(|directory| {
        directory.owner == identity
            && is_within(path, &directory.path)
            && is_within(&directory.path, folder)
    })
}

/// A folder needs no cover where another of `all` hides it.
fn covers(outer: &Mount, all: &[Mount], answers: &Answers) -> Vec<Mount> {
    let outer_target = clean(&outer.target);
    let cover = |folder: &str| Mount {
        r#type: "bind",
        source: folder.into(),
        target: clean(&format!("{outer_target}/{}", &folder[outer.source.len()..])),
        read_only: true,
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
    use serde_json::json;

    use super::*;

    /// Each mount's target, followed by `:ro` if it is read-only.
    fn targets(volumes: &[String], answers: &Answers) -> Vec<String> {
        let module: Vec<Declared> = serde_json::from_value(json!([
            {"module": "m", "type": "container", "id": "c", "image": "i", "volumes": volumes,
             "identity": {"mode": "run", "uid": 7, "gid": 7}},
            {"module": "m", "type": "directory", "id": "own", "path": "/no/own", "owner": "7:7"},
            {"module": "m", "type": "directory", "id": "bare", "path": "/no/bare"},
        ]))
        .unwrap();
        let Item::Container(container) = &module[0].item else { unreachable!() };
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
