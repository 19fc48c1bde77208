//! The numbers that the host gives out by itself, and that must therefore lie in no pool.

use std::collections::BTreeSet;

use muster_client::{Pool, Range};
use muster_proto::{Quoted, SYSTEMD_DYNAMIC_USERS};

use super::accounts::Account;
use super::findings::Findings;

const LOGIN_DEFS: &str = "/etc/login.defs";

fn read(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

/// A pool is in use here if it is `listed` in the configuration, or has one of `accounts`.
pub(super) fn check_overlaps(
    pools: &[Pool],
    accounts: &BTreeSet<Account>,
    listed: &[String],
    findings: &mut Findings,
) {
    for line in overlaps(&read(LOGIN_DEFS), pools) {
        findings.warn(line);
    }
    let mut lent = vec![(SYSTEMD_DYNAMIC_USERS, "systemd gives to its dynamic users".to_owned())];
    for path in ["/etc/subuid", "/etc/subgid"] {
        lent.extend(subordinate_ranges(&read(path), path));
    }
    for pool in pools {
        let holds = |own: &Account| pool.ranges.iter().any(|range| range.contains(own.number));
        let is_in_use = listed.contains(&pool.name) || accounts.iter().any(holds);
        let shared =
            lent.iter().filter(|(range, _)| pool.ranges.iter().any(|own| own.overlaps(range)));
        for (range, holder) in shared {
            let line = format!(
                "pool {:?} overlaps {range}, which {holder}, who could then act as its identities",
                pool.name
            );
            if is_in_use { findings.problem(line) } else { findings.warn(line) }
        }
    }
}

/// Each line is `USER:FIRST:COUNT`.
fn subordinate_ranges(lines: &str, path: &str) -> Vec<(Range, String)> {
    let range = |line: &str| {
        let [user, first, count] = line.trim().split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        let first: u32 = first.parse().ok()?;
        let last = first.saturating_add(count.parse::<u32>().ok()?.checked_sub(1)?);
        Some((Range::new(first, last), format!("{path} gives to {}", Quoted(user))))
    };
    lines.lines().filter(|line| !line.starts_with('#')).filter_map(range).collect()
}

/// `useradd` gives a person the number above the highest in use, which would be a pool's next.
fn overlaps(definitions: &str, pools: &[Pool]) -> Vec<String> {
    let value = |key: &str, usual: u32| {
        let mut values = definitions
            .lines()
            .filter_map(|line| line.trim().strip_prefix(key)?.split_whitespace().next());
        values.next_back().and_then(|text| text.trim_matches('"').parse().ok()).unwrap_or(usual)
    };
    let of_kind = |kind: &str| {
        let people =
            Range::new(value(&format!("{kind}_MIN"), 1000), value(&format!("{kind}_MAX"), 60_000));
        let ranges =
            pools.iter().flat_map(|pool| pool.ranges.iter().map(move |range| (&pool.name, range)));
        let mut taken: Vec<_> = ranges.filter(|(_, range)| range.overlaps(&people)).collect();
        taken.sort_by_key(|(_, range)| range.low);
        let (name, range) = taken.first()?;
        let advice = match widest_gap(people, taken.iter().map(|(_, range)| **range)) {
            Some(gap) if gap.low == people.low => format!("set it to {}", gap.high),
            Some(gap) => format!("set {kind}_MIN to {} and {kind}_MAX to {}", gap.low, gap.high),
            None => format!("set {kind}_MIN and {kind}_MAX to a range outside every pool"),
        };
        Some(format!(
            "{kind}_MAX is {}, which reaches into pool {name:?} ({range}), so a new \
                 person could get its next number; {advice} in {LOGIN_DEFS}",
            people.high
        ))
    };
    ["UID", "GID"].into_iter().filter_map(of_kind).collect()
}

/// `taken` ascend, and each overlaps `all`.
fn widest_gap(all: Range, taken: impl Iterator<Item = Range>) -> Option<Range> {
    let mut gaps = Vec::new();
    let mut next = all.low;
    for range in taken {
        gaps.extend((next < range.low).then(|| Range::new(next, range.low - 1)));
        next = range.high.saturating_add(1);
    }
    gaps.extend((next <= all.high).then(|| Range::new(next, all.high)));
    gaps.into_iter().max_by_key(|gap| gap.high - gap.low)
}

#[cfg(test)]
mod tests {
    use muster_proto::message;

    use super::*;

    #[test]
    fn each_limit_that_reaches_into_a_pool_is_named() {
        let kinds = |definitions: &str, low: u32| {
            let pool = message!(Pool { ranges: vec![Range::new(low, low + 9999)] });
            overlaps(definitions, &[pool])
                .iter()
                .map(|line| line[..16].to_owned())
                .collect::<Vec<_>>()
        };
        assert_eq!(
            kinds("#UID_MAX 49999\nSYS_GID_MAX 999\n", 50_000),
            ["UID_MAX is 60000", "GID_MAX is 60000"]
        );
        assert_eq!(
            kinds("UID_MAX 60000\r\nUID_MAX\t\t49999\r\n GID_MAX \"50000\"", 50_000),
            ["GID_MAX is 50000"]
        );
        assert!(kinds("", 70_000).is_empty());
    }

    #[test]
    fn the_advice_leaves_people_the_widest_range_that_is_free() {
        for (ranges, advice) in [
            (&[(50_000, 59_999)][..], "set it to 49999"),
            (&[(1000, 1099), (50_000, 59_999)], "set UID_MIN to 1100 and UID_MAX to 49999"),
            (&[(1000, 70_000)], "to a range outside every pool"),
        ] {
            let ranges = ranges.iter().map(|&(low, high)| Range::new(low, high)).collect();
            let line = overlaps("", &[message!(Pool { ranges })]).remove(0);
            assert!(line.ends_with(&format!("{advice} in /etc/login.defs")), "{line}");
        }
    }
}
