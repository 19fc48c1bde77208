//! Keeps a page of another site from making its visitor's browser act on the cluster.
//!
//! A browser sends such a page's POST without asking the server first, from inside the network and with
//! its client certificate. It always names the page in `Origin`, which other programs do not send.

use std::net::IpAddr;

use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::{IntoResponse, Response};

const OTHER_SITE: &str = "Permission denied: a page of another site has sent this request";
const UNKNOWN_NAME: &str = "Permission denied: over plain HTTP, any site could have pointed this host \
    name at the server; open the console at the server's IP address or advertised name, or over HTTPS";

/// The answer to a request that must not reach the routes. `own_host` is a name that is known to be
/// this server's.
pub(crate) fn refusal<B>(request: &Request<B>, own_host: &str) -> Option<Response> {
    if request.method().is_safe() {
        return None;
    }
    let host = request.uri().authority().map(Authority::as_str);
    let cause = objection(request.headers(), host, own_host)?;
    let headers = [(CONTENT_TYPE.as_str(), "text/plain"), ("x-muster-error", "denied")];
    Some((StatusCode::FORBIDDEN, headers, cause).into_response())
}

fn objection(headers: &HeaderMap, host: Option<&str>, own_host: &str) -> Option<&'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    // Browsers send this over HTTPS and to loopback. It holds behind a proxy that changes `Host`.
    match text("sec-fetch-site") {
        Some("same-origin" | "none") => return None,
        Some(_) => return Some(OTHER_SITE),
        None => {}
    }
    let host = host.or(text(HOST.as_str())).unwrap_or_default();
    match text(ORIGIN.as_str())?.split_once("://") {
        Some((_, page)) if !page.eq_ignore_ascii_case(host) => Some(OTHER_SITE),
        Some(("https", _)) => None,
        Some((_, page)) => (!cannot_be_rebound(page, own_host)).then_some(UNKNOWN_NAME),
        None => Some(OTHER_SITE),
    }
}

/// Whoever owns a name can serve a page under it, and then have the name resolve to this server.
fn cannot_be_rebound(page: &str, own_host: &str) -> bool {
    let Ok(authority) = page.parse::<Authority>() else { return false };
    let name = authority.host();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || ["localhost", own_host].iter().any(|known| name.eq_ignore_ascii_case(known))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_pages_and_other_programs_pass() {
        for (host, origin, site, expected) in [
            ("b.lan:7646", None, None, None),
            ("10.0.0.1:7646", Some("http://10.0.0.1:7646"), None, None),
            ("[::1]:7646", Some("http://[::1]:7646"), None, None),
            ("localhost:7646", Some("http://localhost:7646"), None, None),
            ("a.lan:7646", Some("http://a.lan:7646"), None, None),
            ("b.lan", Some("https://b.lan"), None, None),
            ("10.0.0.1:7646", Some("https://proxy.lan"), Some("same-origin"), None),
            ("10.0.0.1:7646", Some("http://10.0.0.1:8080"), None, Some(OTHER_SITE)),
            ("a.lan:7646", Some("null"), None, Some(OTHER_SITE)),
            ("a.lan:7646", Some(""), None, Some(OTHER_SITE)),
            ("a.lan", Some("https://a.lan"), Some("same-site"), Some(OTHER_SITE)),
            ("a.lan", None, Some("cross-site"), Some(OTHER_SITE)),
            ("shop.example:7646", Some("http://shop.example:7646"), None, Some(UNKNOWN_NAME)),
        ] {
            let given = [("host", Some(host)), ("origin", origin), ("sec-fetch-site", site)];
            let headers = given
                .into_iter()
                .filter_map(|(name, value)| Some((name.parse().unwrap(), value?.parse().unwrap())));
            assert_eq!(objection(&headers.collect(), None, "a.lan"), expected, "{given:?}");
        }
    }
}
