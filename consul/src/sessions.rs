//! Sessions. Consul ends one after twice its TTL, and its clients count on that.

use std::ops::RangeInclusive;
use std::time::Duration;

use muster_proto::limits::LONGEST_LOCK_DELAY;
use muster_proto::v1::{ConsulSession, Session};
use muster_proto::{Error, NODE_ALIVE_CHECK, Quoted, format_duration, message, parse_duration};
use serde_json::{Value, json};

use crate::definitions::NO_ENTERPRISE;
use crate::fields::Fields;
use crate::{Listing, NODELESS, Reply};

const TTLS: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(24 * 3600);
const DEFAULT_LOCK_DELAY: Duration = Duration::from_secs(15);
/// A lock delay that is a smaller number counts seconds, and any other nanoseconds.
const LEAST_NANOSECONDS: u64 = 1000;

pub enum SessionRefusal {
    Malformed(Error),
    /// Patroni needs this message to come with a 500.
    Ttl(String),
}

impl From<Error> for SessionRefusal {
    fn from(error: Error) -> Self {
        Self::Malformed(error)
    }
}

/// The body of `session/create`, which may be empty. A server is no node, so a session on one has no checks.
pub fn session_in(
    body: &[u8],
    default_node: &str,
    is_server: impl Fn(&str) -> bool,
) -> Result<Session, SessionRefusal> {
    let is_empty = matches!(body.trim_ascii(), b"" | b"null");
    let mut fields = Fields::of_body(if is_empty { b"{}" } else { body })?;
    fields.refuse(&["Namespace", "Partition"], NO_ENTERPRISE)?;
    fields.skip(&["ID", "CreateIndex", "ModifyIndex"]);
    let node = fields.given("Node")?.unwrap_or_else(|| default_node.into());
    let deletes_keys = match &*fields.text("Behavior")? {
        "" | "release" => false,
        "delete" => true,
        other => {
            let cause = format_args!("{} is neither release nor delete", Quoted(other));
            return Err(fields.refusal("Behavior", cause).into());
        }
    };
    let lists = [fields.texts_if_given("NodeChecks")?, fields.texts_if_given("Checks")?];
    let has_list = lists.iter().any(Option::is_some);
    let mut checks: Vec<String> = lists.into_iter().flatten().flatten().collect();
    checks.extend((!has_list).then(|| NODE_ALIVE_CHECK.to_owned()));
    let is_on_server = is_server(&node);
    checks.retain(|id| !is_on_server || id != NODE_ALIVE_CHECK);
    let service_checks = service_checks_in(&mut fields)?;
    checks.extend_from_slice(&service_checks);
    checks.sort_unstable();
    checks.dedup();

    let ttl = fields.text("TTL")?;
    let name = fields.text("Name")?;
    let lock_delay_ms = whole_ms(lock_delay_in(&mut fields)?.min(LONGEST_LOCK_DELAY));
    fields.finish()?;
    let ttl_ms = 2 * whole_ms(parse_ttl(&ttl)?);
    let consul = Some(message!(ConsulSession { ttl, service_checks, is_on_server }));
    Ok(message!(Session { name, node, ttl_ms, lock_delay_ms, deletes_keys, checks, consul }))
}

fn whole_ms(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

fn parse_ttl(text: &str) -> Result<Duration, SessionRefusal> {
    let ttl = if text.is_empty() { Ok(Duration::ZERO) } else { parse_duration(text) };
    let is_allowed = |ttl: &Duration| TTLS.contains(ttl) || ttl.is_zero() && !text.starts_with('-');
    ttl.ok().filter(is_allowed).ok_or_else(|| {
        SessionRefusal::Ttl(format!(
            "Invalid Session TTL {}, must be between 10s and 24h",
            Quoted(text)
        ))
    })
}

fn lock_delay_in(fields: &mut Fields) -> Result<Duration, Error> {
    let Some(text) = fields.given("LockDelay")? else { return Ok(DEFAULT_LOCK_DELAY) };
    match text.parse() {
        Ok(seconds @ ..LEAST_NANOSECONDS) => Ok(Duration::from_secs(seconds)),
        Ok(nanoseconds) => Ok(Duration::from_nanos(nanoseconds)),
        Err(_) => parse_duration(&text).map_err(|cause| fields.refusal("LockDelay", cause)),
    }
}

fn service_checks_in(fields: &mut Fields) -> Result<Vec<String>, Error> {
    let id_in = |mut check: Fields| {
        check.refuse(&["Namespace"], NO_ENTERPRISE)?;
        let id = check.required("ID")?;
        check.finish().map(|()| id)
    };
    fields.objects("ServiceChecks")?.into_iter().map(id_in).collect()
}

pub fn sessions_listing(sessions: impl IntoIterator<Item = Session>, is_pretty: bool) -> Listing {
    Listing::new(Reply::json(&sessions.into_iter().map(view).collect::<Value>(), is_pretty), ())
}

fn view(mut session: Session) -> Value {
    let ConsulSession { ttl, service_checks, .. } = session.consul.unwrap_or_else(|| {
        let half = Duration::from_millis(session.ttl_ms / 2);
        message!(ConsulSession {
            ttl: if half.is_zero() { String::new() } else { format_duration(half) }
        })
    });
    session.checks.retain(|id| !service_checks.contains(id));
    let service_checks: Vec<_> = service_checks.iter().map(|id| json!({"ID": id})).collect();
    json!({
        "ID": session.id,
        "Name": session.name,
        "Node": if session.node.is_empty() { NODELESS } else { &session.node },
        "LockDelay": session.lock_delay_ms.saturating_mul(1_000_000),
        "Behavior": if session.deletes_keys { "delete" } else { "release" },
        "TTL": ttl,
        "NodeChecks": session.checks,
        "ServiceChecks": Some(service_checks).filter(|all| !all.is_empty()),
        "CreateIndex": session.create_index,
        "ModifyIndex": session.modify_index,
    })
}
