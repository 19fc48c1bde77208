//! Users' text, on its way in and on its way into messages.

use std::borrow::Cow;
use std::fmt;

const QUOTED_CHARS: usize = 80;

/// UTF-8, or what a byte order mark says, as editors and PowerShell write one. `None` for what is not text.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (!is_malformed && !text.contains('\0')).then_some(text)
}

/// Any text, such as a tool's output, as a field of at most `max_bytes` takes it.
pub fn one_line(text: impl fmt::Display, max_bytes: usize) -> String {
    let text = text.to_string().replace(char::is_control, " ");
    text[..text.floor_char_boundary(max_bytes)].trim().to_owned()
}

pub(crate) fn is_unprintable(character: char) -> bool {
    character.is_control() && !matches!(character, '\n' | '\t')
}

/// As [`one_line`], for a field that may hold several lines.
pub fn few_lines(text: &str, max_bytes: usize) -> String {
    let text = text.replace("\r\n", "\n").replace(is_unprintable, " ");
    text[..text.floor_char_boundary(max_bytes)].trim().to_owned()
}

/// A user's text inside a message: quoted, on one line, and cut short if it is long.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.char_indices().nth(QUOTED_CHARS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
