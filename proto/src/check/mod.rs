//! Whether a request is well formed, checked without any state.
//!
//! A write's `Operation` in `muster-fsm` makes its short checks itself. The long checks are here,
//! where the agent can run them too. Fields are named as the HTTP API spells them.

mod access;
mod admission;
mod catalog;
mod identity;
mod keys;
mod module;

use std::collections::BTreeSet;
use std::fmt::Display;

pub use admission::check_initializer_list;
pub use catalog::{check_address, check_health_checks};
pub use identity::is_account_name;
pub use keys::check_operation;

use crate::v1::Reason;
use crate::{Error, Quoted, limits};

pub trait Check {
    fn check(&self, problems: &mut Problems);
}

/// Everything that is wrong with one request, one line for each field.
#[derive(Debug, Default)]
pub struct Problems {
    /// Each field and its cause.
    listed: Vec<(String, String)>,
    fields: BTreeSet<String>,
    unlisted: usize,
    gravest: Option<Reason>,
}

impl Problems {
    pub fn invalid(&mut self, field: impl Display, cause: impl Display) {
        self.add(Reason::Invalid, field, cause);
    }

    /// A field's first problem stands for any that follow from it. The error takes the first
    /// reason that is not `Invalid`.
    pub fn add(&mut self, reason: Reason, field: impl Display, cause: impl Display) {
        if self.gravest.is_none_or(|gravest| gravest == Reason::Invalid) {
            self.gravest = Some(reason);
        }
        if self.listed.len() == limits::PROBLEMS_LISTED {
            self.unlisted += 1;
        } else if self.fields.insert(field.to_string()) {
            self.listed.push((field.to_string(), cause.to_string()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.gravest.is_none()
    }

    /// Each field and its cause, for a caller that has its own names for the fields.
    pub fn into_listed(self) -> Vec<(String, String)> {
        self.listed
    }

    pub fn into_result(self) -> Result<(), Error> {
        let Some(reason) = self.gravest else { return Ok(()) };
        let mut lines: Vec<_> =
            self.listed.iter().map(|(field, cause)| format!("{field}: {cause}")).collect();
        if self.unlisted > 0 {
            lines.push(format!("and {} more problems", self.unlisted));
        }
        Err(reason.because(lines.join("\n")))
    }

    /// Text that may stand in a header, a table or a log line as it is.
    pub fn plain_text(&mut self, field: impl Display, text: &str, max_bytes: usize) {
        if text.len() > max_bytes {
            self.invalid(
                field,
                format_args!("has {} bytes, and the limit is {max_bytes}", text.len()),
            );
        } else if text.chars().any(char::is_control) {
            self.invalid(field, format_args!("{} holds a control character", Quoted(text)));
        } else if text.trim() != text {
            self.invalid(field, format_args!("{} starts or ends with a space", Quoted(text)));
        }
    }

    /// Text that may hold line breaks and tabs, and no other control character.
    pub fn lines(&mut self, field: impl Display, text: &str, max_bytes: usize) {
        if text.len() > max_bytes {
            self.plain_text(field, text, max_bytes);
        } else if text.chars().any(crate::text::is_unprintable) {
            self.invalid(field, format_args!("{} holds a control character", Quoted(text)));
        }
    }

    pub fn description(&mut self, text: &str) {
        if text.len() > limits::DESCRIPTION_BYTES {
            self.invalid(
                "Description",
                format_args!("is longer than {} bytes", limits::DESCRIPTION_BYTES),
            );
        }
    }

    pub fn required(&mut self, field: impl Display, text: &str) {
        if text.is_empty() {
            self.invalid(field, "is required");
        }
    }

    /// A name of ASCII letters, digits and dashes.
    pub fn label(&mut self, field: impl Display, name: &str, max_bytes: usize) {
        let is_label = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if name.is_empty() {
            self.required(field, name);
        } else if !is_label || name.len() > max_bytes {
            let cause = format_args!(
                "{} must be 1 to {max_bytes} letters, digits and dashes",
                Quoted(name)
            );
            self.invalid(field, cause);
        }
    }

    pub fn row_size(&mut self, field: impl Display, row: &impl prost::Message) {
        let bytes = row.encoded_len();
        let limit = limits::ROW_BYTES;
        if bytes > limit {
            self.add(
                Reason::TooLarge,
                field,
                format_args!("has {bytes} bytes, and the limit is {limit}"),
            );
        }
    }
}
