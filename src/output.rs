//! Text for people.

use std::collections::BTreeMap;
use std::io::{self, Write};

use tabwriter::TabWriter;

pub(crate) fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

/// Goes to standard error, where it spoils no pipeline.
pub(crate) fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Aligned columns under a heading.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    aligned([heading.map(str::to_owned)].into_iter().chain(rows))
}

/// One name and value to a line.
pub(crate) fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    aligned(pairs.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

fn aligned<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", row.map(|text| cell(&text)).join("\t"));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// A tag may hold anything, and must neither break the table nor drive the terminal.
pub(crate) fn cell(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    if text.is_empty() { "-".into() } else { text.chars().map(escaped).collect() }
}

pub(crate) fn pairs(map: &BTreeMap<String, String>) -> String {
    map.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}
