//! The numbers that `useradd` gives to people. It takes one above the highest in use, which would
//! be a pool's next.

use muster_client::{Pool, Range};

use super::findings::Findings;

const LOGIN_DEFS: &str = "/etc/login.defs";

pub(super) fn warn_of_overlap(pools: &[Pool], findings: &mut Findings) {
    let definitions = std::fs::read(LOGIN_DEFS).unwrap_or_default();
    for line in overlaps(&String::from_utf8_lossy(&definitions), pools) {
        findings.warn(line);
    }
}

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
        let (name, range) = ranges
            .filter(|(_, range)| range.overlaps(&people))
            .min_by_key(|(_, range)| range.low)?;
        Some(format!(
            "{kind}_MAX is {}, which reaches into pool {name:?} ({range}), so a new \
                 person could get its next number; set it to {} in {LOGIN_DEFS}",
            people.high,
            range.low.saturating_sub(1)
        ))
    };
    ["UID", "GID"].into_iter().filter_map(of_kind).collect()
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
}
