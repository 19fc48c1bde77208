//! The variables of a Compose file, which come from the `.env` beside it.

use std::collections::BTreeMap;

/// A default may hold a variable with a default of its own, this many times over.
const MAX_DEPTH: usize = 8;
const VALUE_BYTES: usize = 4096;
const SECRET_WORDS: [&str; 13] = [
    "PASS",
    "PWD",
    "_PW",
    "SECRET",
    "TOKEN",
    "KEY",
    "CREDENTIAL",
    "SALT",
    "AUTH",
    "CLAIM",
    "WEBHOOK",
    "DSN",
    "PRIVATE",
];

#[derive(Default)]
pub(super) struct Variables(BTreeMap<String, String>);

/// Text with its variables put in. One that is secret or unset stays, as `${NAME}`.
#[derive(Default)]
pub(super) struct Expanded {
    pub(super) text: String,
    pub(super) has_variable: bool,
    pub(super) inlined: Vec<String>,
    pub(super) secret: Vec<String>,
    pub(super) unset: Vec<String>,
}

pub(super) fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let names_a_place = ["_FILE", "_PATH", "_DIR"].iter().any(|end| name.ends_with(end));
    !names_a_place && name != "PWD" && SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// An address such as `postgres://app:hunter2@db` holds a secret under any name.
pub(super) fn holds_password(text: &str) -> bool {
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let user = rest.split('/').next().and_then(|authority| authority.rsplit_once('@'));
    // An image with a digest has the same form.
    let has_user = user.is_some_and(|(user, host)| {
        !host.starts_with("sha256:") && (!scheme.is_empty() || user.contains(':'))
    });
    has_user
        || ["password=", "pwd=", "token="].iter().any(|key| text.to_ascii_lowercase().contains(key))
}

fn is_name_mark(mark: char) -> bool {
    mark.is_ascii_alphanumeric() || mark == '_'
}

impl Variables {
    /// `directory` is the Compose file's, which is `PWD` when Compose runs there.
    pub(super) fn read(env_file: &str, directory: &str) -> Self {
        let mut variables = Self([("PWD".into(), directory.into())].into());
        for line in
            env_file.split(['\r', '\n']).map(str::trim).filter(|line| !line.starts_with('#'))
        {
            let Some((name, value)) = line.trim_start_matches("export ").split_once('=') else {
                continue;
            };
            let value = value.trim();
            let quoted = |quote: char| Some(value.strip_prefix(quote)?.split_once(quote)?.0);
            let value = match quoted('\'') {
                Some(literal) => literal.to_owned(),
                None => {
                    let bare = value.split(" #").next().unwrap_or_default().trim_end();
                    variables.expand(quoted('"').unwrap_or(bare)).text
                }
            };
            // Values that repeat one another could grow without bound.
            if value.len() <= VALUE_BYTES {
                variables.0.insert(name.trim().into(), value);
            }
        }
        variables
    }

    pub(super) fn expand(&self, text: &str) -> Expanded {
        let mut expanded = Expanded::default();
        self.expand_into(text, &mut expanded, 0);
        expanded
    }

    fn expand_into(&self, mut rest: &str, into: &mut Expanded, depth: usize) {
        while let Some((before, after)) = rest.split_once('$') {
            into.text.push_str(before);
            let (reference, following) = match after.strip_prefix('{') {
                Some(braced) => split_at_closing_brace(braced).unwrap_or(("", after)),
                None => {
                    after.split_at(after.find(|mark| !is_name_mark(mark)).unwrap_or(after.len()))
                }
            };
            if reference.is_empty() || depth == MAX_DEPTH {
                into.text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            } else {
                self.put_in(reference, into, depth);
                rest = following;
            }
        }
        into.text.push_str(rest);
    }

    /// `reference` is `NAME`, with or without one of `-`, `?` and `+`, a colon before that and text after.
    fn put_in(&self, reference: &str, into: &mut Expanded, depth: usize) {
        let (name, rule) = reference
            .split_at(reference.find(|mark| !is_name_mark(mark)).unwrap_or(reference.len()));
        let value = self.0.get(name).filter(|value| !(rule.starts_with(':') && value.is_empty()));
        let rule = rule.strip_prefix(':').unwrap_or(rule);
        into.has_variable = true;
        let holds_secret = |value: &String| {
            let mut left = value.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
            holds_password(value)
                || left.any(|(inner, _)| self.0.contains_key(inner) || looks_secret(inner))
        };
        let is_secret = looks_secret(name) || value.is_some_and(holds_secret);
        match (value, rule.strip_prefix('-'), rule.strip_prefix('+')) {
            (Some(_), _, Some(replacement)) => self.expand_into(replacement, into, depth + 1),
            (None, _, Some(_)) => {}
            (Some(value), ..) if !is_secret => {
                into.text.push_str(value);
                into.inlined.push(name.into());
            }
            (None, Some(default), _) if !is_secret => self.expand_into(default, into, depth + 1),
            _ => {
                into.text.push_str(&format!("${{{name}}}"));
                if is_secret { into.secret.push(name.into()) } else { into.unset.push(name.into()) }
            }
        }
    }
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let (at, _) = text.char_indices().find(|&(_, mark)| {
        open += i32::from(mark == '{') - i32::from(mark == '}');
        open == 0
    })?;
    Some((&text[..at], &text[at + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_as_compose_does_it_but_no_secret_is() {
        let file = "# A=0\r\nexport A = one two # remark\r\nB=\"$A\"\rC='$A'\nEMPTY=\nDB_PASS=x\n\
            CONN=user=a pass=${DB_PASS}\nURL=pg://a:x@db/\nGO=a:x@tcp(db)/";
        let variables = Variables::read(file, "/here");
        for (text, expected) in [
            ("$A/${B}/$C", "one two/one two/$A"),
            ("$$A $ 5$ ${", "$A $ 5$ ${"),
            ("${EMPTY-d}|${EMPTY:-d}|${NONE:-${A}}|${A:+y}${NONE:+n}", "|d|one two|y"),
            ("${PWD}/x ${NONE:?say it}", "/here/x ${NONE}"),
            ("$DB_PASS ${API_KEY:-k} $CONN $URL $GO", "${DB_PASS} ${API_KEY} ${CONN} ${URL} ${GO}"),
        ] {
            assert_eq!(variables.expand(text).text, expected, "{text}");
        }
    }
}
