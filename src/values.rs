//! Parsers of the values that flags of several commands take.

use std::ops::RangeInclusive;
use std::time::Duration;

use muster_proto::{check_host_port, format_duration, is_plain_name, parse_duration};

pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    is_plain_name(text)
        .then(|| text.to_owned())
        .ok_or("expected 1 to 128 letters, digits and any of -_.")
}

pub(crate) fn within(
    allowed: RangeInclusive<Duration>,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let least = format_duration(*allowed.start());
        let most = format_duration(*allowed.end());
        Some(parse_duration(text)?)
            .filter(|time| allowed.contains(time))
            .ok_or(format!("expected {least} to {most}"))
    }
}

pub(crate) fn address(text: &str) -> Result<String, String> {
    check_host_port(text.trim()).map(|()| text.trim().to_owned())
}

pub(crate) fn key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
