//! `${dir:ID}` and `${access:ID}` in a manifest's text.

use std::ops::Range;

/// Each `${dir:ID}` and `${access:ID}`: where it stands, its kind and its id. Any other `${` is text.
pub(super) fn placeholders(text: &str) -> impl Iterator<Item = (Range<usize>, &str, &str)> {
    text.match_indices("${").filter_map(|(start, _)| {
        let rest = &text[start + 2..];
        let inner = &rest[..rest.find(['}', '$']).filter(|&end| rest[end..].starts_with('}'))?];
        let (kind, id) = inner.split_once(':')?;
        matches!(kind, "dir" | "access").then(|| (start..start + inner.len() + 3, kind, id))
    })
}

/// The `NAME` of each `${NAME}` or `${NAME:-DEFAULT}`, which Compose would have expanded.
pub(super) fn variables(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|rest| {
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
        let is_placeholder = rest.starts_with("dir:") || rest.starts_with("access:");
        (end > 0 && !is_placeholder && rest.contains('}')).then(|| &rest[..end])
    })
}

/// Which quotes are open in a command that is split into words as a shell does it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Quoting {
    #[default]
    None,
    Single,
    Double,
}

impl Quoting {
    pub(super) fn after(mut self, text: &str) -> Self {
        let mut marks = text.chars();
        while let Some(mark) = marks.next() {
            match (self, mark) {
                (Self::None | Self::Double, '\\') => {
                    marks.next();
                }
                (Self::None, '\'') => self = Self::Single,
                (Self::None, '"') => self = Self::Double,
                (Self::Single, '\'') | (Self::Double, '"') => self = Self::None,
                _ => {}
            }
        }
        self
    }

    /// Spells `path` so that it stays whole at this point of a command.
    pub(super) fn escape(self, path: &str) -> String {
        let spell = |mark: char| match (self, mark) {
            (Self::Single, '\'') => r"'\''".to_owned(),
            (Self::Double, '"' | '\\') => format!("\\{mark}"),
            (Self::None, _) if " '\"\\;&|<>()`#".contains(mark) => format!("\\{mark}"),
            _ => mark.to_string(),
        };
        path.chars().map(spell).collect()
    }
}
