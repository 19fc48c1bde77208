use super::{Check, Problems};
use crate::Quoted;
use crate::limits::{ACCOUNTS_PER_IMPORT, ID_BYTES, NAME_BYTES, RANGES_PER_POOL};
use crate::v1::*;

/// systemd-sysusers skips a longer name.
const ACCOUNT_BYTES: usize = 31;

/// Numbers that no pool may hold, and why.
const RESERVED: [(Range, &str); 3] = [
    (Range { low: 0, high: 999 }, "numbers below 1000, which are the system's"),
    (Range { low: 65534, high: 65535 }, "65534 or 65535, which mean nobody"),
    (
        Range { low: 1 << 31, high: u32::MAX },
        "numbers from 2147483648, which some tools read as negative",
    ),
];

fn is_account_text(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    text.len() <= ACCOUNT_BYTES && text.bytes().all(is_allowed)
}

/// Whether `account` matches `^[a-z][a-z0-9-]{0,30}$`.
pub fn is_account_name(account: &str) -> bool {
    account.starts_with(|first: char| first.is_ascii_lowercase()) && is_account_text(account)
}

impl Check for EnsureIdentityRequest {
    fn check(&self, problems: &mut Problems) {
        if self.name.is_empty() || !is_account_text(&self.name) {
            let cause =
                format!("must be 1 to {ACCOUNT_BYTES} lower-case letters, digits and dashes");
            problems.invalid("Name", format_args!("{} {cause}", Quoted(&self.name)));
        }
        if !self.pool.is_empty() {
            problems.label("Pool", &self.pool, NAME_BYTES);
        }
    }
}

impl Check for PutPoolRequest {
    fn check(&self, problems: &mut Problems) {
        problems.label("Name", &self.name, NAME_BYTES);
        if !is_account_name(&format!("{}a", self.prefix())) {
            let cause =
                "must be empty, or up to 30 lower-case letters, digits and dashes, a letter first";
            problems.invalid("Prefix", format_args!("{} {cause}", Quoted(self.prefix())));
        }
        if !(1..=RANGES_PER_POOL).contains(&self.ranges.len()) {
            return problems
                .invalid("Ranges", format_args!("must hold 1 to {RANGES_PER_POOL} ranges"));
        }
        for (at, range) in self.ranges.iter().enumerate() {
            let field = format!("Ranges[{at}]");
            if range.low > range.high {
                problems.invalid(field, format_args!("{range} has Low above High"));
            } else if let Some((_, what)) = RESERVED.iter().find(|(bad, _)| bad.overlaps(range)) {
                problems.invalid(field, format_args!("{range} holds {what}"));
            } else if let Some(other) = self.ranges[..at].iter().find(|other| other.overlaps(range))
            {
                problems.invalid(field, format_args!("{range} overlaps {other}"));
            }
        }
    }
}

impl Check for ImportIdentitiesRequest {
    fn check(&self, problems: &mut Problems) {
        if self.accounts.len() > ACCOUNTS_PER_IMPORT {
            let cause = format_args!("are more than {ACCOUNTS_PER_IMPORT}; import them in parts");
            return problems.add(Reason::TooLarge, "the accounts", cause);
        }
        for (at, account) in self.accounts.iter().enumerate() {
            problems.plain_text(format_args!("accounts[{at}].origin"), &account.origin, ID_BYTES);
        }
    }
}
