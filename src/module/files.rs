//! Manifests and settings, from a user's files and back to text.

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_client::{Error, Reason};
use muster_proto::check::{Problems, is_account_name};
use muster_proto::module::{Layout, Manifest, Settings};
use serde_json::Value;

use crate::document;

/// The servers check it too, but an error over gRPC has room for fewer problems.
pub(super) fn checked<T>(file: &Path, read: impl FnOnce(&str, &mut Problems) -> T) -> Result<T> {
    let mut problems = Problems::default();
    let value = read(&document::read(file)?, &mut problems);
    let in_file = |error: Error| {
        let lines: Vec<_> =
            error.message().lines().map(|line| format!("{}: {line}", file.display())).collect();
        Error::new(error.reason(), lines.join("\n"))
    };
    Ok(problems.into_result().map(|()| value).map_err(in_file)?)
}

/// Reads each file, and the manifests in each directory. It fails with the problems of all.
pub(super) fn manifests(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut found: Vec<(PathBuf, Manifest)> = Vec::new();
    let mut failures = Vec::new();
    for file in paths.iter().map(|path| files_at(path)).collect::<Result<Vec<_>>>()?.concat() {
        match checked(&file, |text, problems| Manifest::read(&unwrapped(text), "", problems)) {
            Ok(manifest) => match found.iter().find(|(_, other)| other.module == manifest.module) {
                Some((first, _)) => failures.push(format!(
                    "{}: module {:?} is also in {}",
                    file.display(),
                    manifest.module,
                    first.display()
                )),
                None => found.push((file, manifest)),
            },
            Err(error) => failures.push(error.to_string()),
        }
    }
    if !failures.is_empty() {
        return Err(Reason::Invalid.because(failures.join("\n")).into());
    }
    Ok(found.into_iter().map(|(_, manifest)| manifest).collect())
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let invalid = |cause: String| Reason::Invalid.because(format!("{} {cause}", path.display()));
    let listed = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.map_err(|error| invalid(format!("is unreadable: {error}")))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
    });
    files.sort();
    if files.is_empty() {
        return Err(invalid("holds no file that is named *.yaml, *.yml or *.json".into()).into());
    }
    Ok(files)
}

/// `module show --json` prints the manifest inside the module.
fn unwrapped(text: &str) -> String {
    let shown = serde_json::from_str::<Value>(text).ok();
    let manifest =
        shown.as_ref().filter(|all| !all["Revisions"].is_null()).map(|all| &all["Manifest"]);
    manifest.map_or_else(|| text.into(), Value::to_string)
}

/// Those that need no cluster.
pub(super) fn warnings(manifest: &Manifest) -> Vec<String> {
    let settings = Settings::default();
    let layout = Layout::new(manifest, &settings);
    let mut warnings = layout.validate(&mut Problems::default());
    warnings.extend(layout.unexpanded_variables());
    if manifest.declares_identity() && !is_account_name(&format!("mesh-{}", manifest.module)) {
        let cause =
            "is too long for an account with the prefix mesh-, which has room for 26 letters";
        warnings.push(format!("module: {cause}"));
    }
    warnings
}
