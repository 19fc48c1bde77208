//! From the definition of a check, from any source, to one that can run.

use std::path::Path;
use std::time::Duration;

use hyper::Method;
use hyper::header::{HeaderName, HeaderValue};
use muster_proto::limits::{CHECK_PERIOD, CHECK_TTL};
use muster_proto::module::{HTTP_STATUSES, ServiceCheck, grpc_target};
use muster_proto::{Quoted, check_host_port, format_duration, parse_duration};
use muster_tls::{ApplicationTls, Trust};

use super::command::CommandProbe;
use super::grpc::GrpcProbe;
use super::http::HttpProbe;
use super::{Check, Probe, Probed};
use crate::http_client::{Request, web_address};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// One lost packet takes no instance out.
const DEFAULT_FAILURES: u8 = 2;

/// What a check takes from the host's files.
#[derive(Default)]
pub(crate) struct Files<'a> {
    /// The text of its `ca_file`.
    pub(crate) authorities: Option<&'a str>,
    /// The absolute path of the directory whose file defines it. Only such a check may run a command.
    pub(crate) directory: Option<&'a Path>,
}

#[derive(Debug)]
pub(crate) struct Mistake {
    /// It is empty if no single key is to blame.
    pub(crate) key: &'static str,
    pub(crate) cause: String,
}

impl std::fmt::Display for Mistake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.key {
            "" => f.write_str(&self.cause),
            key => write!(f, "{key}: {}", self.cause),
        }
    }
}

fn at(key: &'static str) -> impl Fn(String) -> Mistake {
    move |cause| Mistake { key, cause }
}

impl Check {
    /// What is not given has its default. A TTL check gets its id when its service is registered.
    pub(crate) fn new(given: &ServiceCheck, files: &Files) -> Result<Self, Mistake> {
        if let Some(cause) = given.mismatch() {
            return Err(Mistake { key: "", cause });
        }
        if let Some(text) = &given.ttl {
            let ttl = duration(text, &CHECK_TTL).map_err(at("ttl"))?;
            return Ok(Self::Ttl { id: String::new(), ttl });
        }
        let period = |key, text: &Option<String>, default| {
            text.as_ref().map_or(Ok(default), |text| duration(text, &CHECK_PERIOD).map_err(at(key)))
        };
        Ok(Self::Probed(Probed {
            probe: probe(given, files)?,
            interval: period("interval", &given.interval, DEFAULT_INTERVAL)?,
            timeout: period("timeout", &given.timeout, DEFAULT_TIMEOUT)?,
            failures: given.failures.unwrap_or(DEFAULT_FAILURES),
            successes: given.successes.unwrap_or(1),
            warms_up: false,
        }))
    }
}

fn duration(text: &str, allowed: &std::ops::RangeInclusive<Duration>) -> Result<Duration, String> {
    Some(parse_duration(text.trim())?).filter(|time| allowed.contains(time)).ok_or_else(|| {
        let [least, most] = [allowed.start(), allowed.end()].map(|end| format_duration(*end));
        format!("expected a duration from {least} to {most}")
    })
}

fn probe(given: &ServiceCheck, files: &Files) -> Result<Probe, Mistake> {
    if let Some(text) = &given.tcp {
        let malformed = |_| format!("{} is not HOST:PORT, such as 127.0.0.1:8080", Quoted(text));
        check_host_port(text.trim()).map_err(malformed).map_err(at("tcp"))?;
        Ok(Probe::Tcp(text.trim().into()))
    } else if let Some(url) = &given.http {
        Ok(Probe::Http(Box::new(http(url, given, tls(given, files)?)?)))
    } else if let Some(text) = &given.grpc {
        let (address, service) = grpc_target(text).map_err(at("grpc"))?;
        let uses_tls = given.tls == Some(true) || given.tls_setting().is_some();
        let tls = uses_tls.then(|| tls(given, files)).transpose()?;
        Ok(Probe::Grpc(GrpcProbe { address: address.into(), service: service.into(), tls }))
    } else {
        let words = given.command.as_deref().unwrap_or_default();
        command(words, files.directory).map(Probe::Command).map_err(at("command"))
    }
}

fn tls(given: &ServiceCheck, files: &Files) -> Result<ApplicationTls, Mistake> {
    let trust = match (&given.ca_file, files.authorities) {
        (Some(_), Some(text)) => Trust::Authorities(text.into()),
        (Some(_), None) => return Err(at("ca_file")("cannot be read".into())),
        (None, _) if given.tls_skip_verify == Some(true) => Trust::Anybody,
        (None, _) => Trust::System,
    };
    let tls = ApplicationTls::trusting(trust).map_err(at("ca_file"))?;
    tls.with_server_name(given.tls_server_name.as_deref()).map_err(at("tls_server_name"))
}

fn http(url: &str, given: &ServiceCheck, tls: ApplicationTls) -> Result<HttpProbe, Mistake> {
    let mut request = Request::get(web_address(url).map_err(at("http"))?, tls);
    if let Some(text) = &given.method {
        let method = text.trim().to_ascii_uppercase().parse::<Method>();
        let malformed = |_| format!("{} is no method, such as HEAD or POST", Quoted(text));
        request.method = method.map_err(malformed).map_err(at("method"))?;
    }
    for (name, value) in given.headers.iter().flatten() {
        request.headers.push(header(name, value).map_err(at("headers"))?);
    }
    request.body = given.body.clone().unwrap_or_default().into();
    for (key, codes) in [
        ("passing_statuses", &given.passing_statuses),
        ("warning_statuses", &given.warning_statuses),
    ] {
        if let Some(code) = codes.iter().flatten().find(|code| !HTTP_STATUSES.contains(code)) {
            return Err(at(key)(format!("{code} is no HTTP status")));
        }
    }
    Ok(HttpProbe {
        request,
        passing_statuses: given.passing_statuses.clone(),
        warning_statuses: given.warning_statuses.clone().unwrap_or_default(),
        follows_redirects: given.follow_redirects == Some(true),
    })
}

/// Its error does not repeat the value, which may be a secret.
fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let quoted = Quoted(name);
    let name = name.trim().parse().map_err(|_| format!("{quoted} is no name of a header"))?;
    let value = HeaderValue::from_bytes(value.trim().as_bytes());
    let mut value = value.map_err(|_| format!("the value of {quoted} must be one line"))?;
    value.set_sensitive(true);
    Ok((name, value))
}

fn command(words: &[String], directory: Option<&Path>) -> Result<CommandProbe, String> {
    let directory = directory.ok_or("may come only from the agent's own files")?.to_owned();
    match words {
        _ if words.iter().any(|word| word.contains('\0')) => Err("holds a NUL character".into()),
        [program, arguments @ ..] if !program.trim().is_empty() => {
            Ok(CommandProbe { program: program.clone(), arguments: arguments.into(), directory })
        }
        _ => Err("must begin with a program, as in [\"pg_isready\", \"-q\"]".into()),
    }
}
