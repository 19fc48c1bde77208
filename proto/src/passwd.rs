//! Reads passwd lines that were gathered from hosts.

use std::collections::BTreeMap;

use crate::check::Problems;
use crate::v1::Account;
use crate::{Error, Quoted};

const SOURCE_CHARS: usize = 100;

/// The distinct accounts of any number of files, each with the first place where it was seen.
#[derive(Default)]
pub struct Gathered {
    origins: BTreeMap<(u32, String, u32), String>,
    problems: Problems,
}

impl Gathered {
    /// Only names and numbers matter, so a comment field may be in any encoding.
    pub fn add(&mut self, source: &str, bytes: &[u8]) {
        let source: String = source.trim_start().escape_debug().take(SOURCE_CHARS).collect();
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        for (number, line) in
            (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim))
        {
            // Lines that start with + or - refer to NIS.
            if line.is_empty() || line.starts_with(['#', '+', '-']) {
                continue;
            }
            let origin = || format!("{source}:{number}");
            match account(line) {
                Ok(key) => _ = self.origins.entry(key).or_insert_with(origin),
                Err(cause) => self.problems.invalid(origin(), cause),
            }
        }
    }

    /// In order of number. Fails with every line that is not a passwd line.
    pub fn finish(mut self) -> Result<Vec<Account>, Error> {
        if self.origins.is_empty() && self.problems.is_empty() {
            self.problems.invalid("the input", "holds no passwd line");
        }
        self.problems.into_result()?;
        Ok(self
            .origins
            .into_iter()
            .map(|((uid, name, gid), origin)| Account { name, uid, gid, origin })
            .collect())
    }
}

/// A message never quotes the whole line, which may hold a password's hash.
fn account(line: &str) -> Result<(u32, String, u32), String> {
    let fields: Vec<&str> = line.split(':').collect();
    let [name, _, uid, gid, _, _, _] = fields[..] else {
        return Err(format!(
            "has {} fields, and a passwd line has 7: NAME:x:UID:GID:COMMENT:HOME:SHELL",
            fields.len()
        ));
    };
    let number = |what, text: &str| {
        text.parse().map_err(|_| format!("its {what}, {}, is not a number", Quoted(text)))
    };
    Ok((number("uid", uid)?, name.to_owned(), number("gid", gid)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8]) -> Result<Vec<(String, u32, String)>, Error> {
        let mut gathered = Gathered::default();
        gathered.add("f", bytes);
        Ok(gathered.finish()?.into_iter().map(|a| (a.name, a.uid, a.origin)).collect())
    }

    #[test]
    fn takes_files_as_hosts_and_editors_leave_them() {
        let file = b"\xef\xbb\xbfb:x:2:2:Ren\xe9:/:/bin/sh\r\n\n# host two\r+::::::\n a:x:1:1:::\nb:x:2:2:::";
        assert_eq!(
            read(file).unwrap(),
            [("a".into(), 1, "f:5".into()), ("b".into(), 2, "f:1".into())]
        );
    }

    #[test]
    fn names_every_bad_line() {
        let error = read(b"host:a:x:1:1:::\na:x:one:1:::\n").unwrap_err();
        assert!(error.message().starts_with("f:1: has 8 fields"), "{error}");
        assert!(error.message().ends_with("f:2: its uid, \"one\", is not a number"), "{error}");
        assert!(read(b"\n").unwrap_err().message().contains("no passwd line"));
    }

    proptest! {
        #[test]
        fn any_bytes_give_accounts_or_plain_lines_of_error(text in "([a0-9\\x1b\\r]{0,3}[:::::\\n]){0,16}", noise in any::<Vec<u8>>()) {
            for bytes in [text.as_bytes(), &noise] {
                if let Err(error) = read(bytes) {
                    prop_assert!(!error.message().contains(|c: char| c.is_control() && c != '\n'));
                }
            }
        }
    }
}
