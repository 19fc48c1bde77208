//! Paths on a host, checked by their text alone.

use crate::Quoted;
use crate::limits::PATH_BYTES;

/// An absolute path without `.`, `..` or spare slashes.
pub fn clean(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop();
            }
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

/// Whether `path` is `folder` or lies below it. Both are clean.
pub fn is_within(path: &str, folder: &str) -> bool {
    folder == "/"
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether `path` can name a place, and stand in a volume.
pub fn check(path: &str) -> Result<(), String> {
    let cause = match path {
        _ if !path.starts_with('/') => "must be an absolute path, which starts with /",
        _ if path.len() > PATH_BYTES => &format!("is longer than {PATH_BYTES} bytes"),
        _ if path.contains(char::is_control) => "holds a control character",
        _ if path.ends_with(' ') => "ends with a space",
        _ if path.contains("${") => "holds a placeholder, which cannot stand here",
        _ if path.contains(':') => "holds a colon, which would end a volume's source",
        _ => return Ok(()),
    };
    Err(format!("{} {cause}", Quoted(path)))
}
