use std::time::Duration;

use crate::Quoted;

/// Parses a duration in Go's syntax, such as `1h2m`, `.5s` or `100µs`. A negative one is zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let total = if unsigned == "0" { Some(Duration::ZERO) } else { sum_of_terms(unsigned) };
    match total {
        Some(_) if text.starts_with('-') => Ok(Duration::ZERO),
        Some(total) => Ok(total),
        None => {
            Err(format!("{} is not a duration with a unit, such as 500ms or 1h2m", Quoted(text)))
        }
    }
}

/// To the millisecond, in a form that [`parse_duration`] and Go read.
pub fn format_duration(duration: Duration) -> String {
    let ms = duration.as_millis();
    let terms =
        [(ms / 3_600_000, "h"), (ms / 60_000 % 60, "m"), (ms / 1000 % 60, "s"), (ms % 1000, "ms")];
    let text: String = terms
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"))
        .collect();
    if text.is_empty() { "0s".into() } else { text }
}

fn sum_of_terms(mut rest: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let unit_nanos = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * unit_nanos;
        rest = tail;
        if rest.is_empty() {
            return (nanos <= i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_go_reads() {
        let cases =
            [("0", 0), ("1h2m", 3_720_000_000), (".2s", 200_000), ("100µs", 100), ("-1s", 0)];
        for (text, micros) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        for bad in ["", "5", "s", "1d", "1s5", "1 s", "1..2s", ".s", "--1s", "9999999h"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #[test]
        fn what_is_written_is_read_back(ms in prop_oneof![0..3u64, 0..100_000_000u64]) {
            let duration = Duration::from_millis(ms);
            prop_assert_eq!(parse_duration(&format_duration(duration)), Ok(duration));
        }

        #[test]
        fn any_text_parses_or_is_named(text in "[-+0-9.a-zµ ]{0,24}|\\PC{0,8}") {
            if let Err(message) = parse_duration(&text) {
                prop_assert!(message.contains("is not a duration"));
            }
        }
    }
}
