//! When the certificates stop working.

use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::certificate::X509Certificate;

use crate::Files;

const WARNING_SECONDS: i64 = 30 * 86_400;
const LONGEST_CHAIN: usize = 8;

/// In seconds since the Unix epoch, and 0 if there is no such certificate.
#[derive(Debug, Clone, Copy, Default)]
pub struct Expiry {
    /// The earliest of the authorities that the own certificate leads to. Without an own certificate
    /// it is the latest of all, since an old authority may stay while it is replaced.
    pub ca: i64,
    /// The earliest of the own certificate and its intermediates.
    pub own: i64,
}

fn parse_all<'a>(all: &'a [CertificateDer]) -> Vec<X509Certificate<'a>> {
    all.iter().filter_map(|der| Some(x509_parser::parse_x509_certificate(der).ok()?.1)).collect()
}

fn end_of(certificate: &X509Certificate) -> i64 {
    certificate.validity().not_after.timestamp()
}

/// Of several that may have signed `certificate`, the one that lasts longest.
fn issuer_among<'a>(
    candidates: &'a [X509Certificate<'a>],
    certificate: &X509Certificate,
) -> Option<&'a X509Certificate<'a>> {
    let has_signed = |candidate: &&X509Certificate| {
        candidate.subject() == certificate.issuer()
            && certificate.verify_signature(Some(candidate.public_key())).is_ok()
    };
    candidates.iter().filter(has_signed).max_by_key(|issuer| end_of(issuer))
}

impl Expiry {
    /// `chain` begins with the own certificate, or is empty.
    pub(crate) fn of(chain: &[CertificateDer], authorities: &[CertificateDer]) -> Self {
        let chain = parse_all(chain);
        let authorities = parse_all(authorities);
        let anchor = chain.iter().find_map(|link| issuer_among(&authorities, link));
        let path = std::iter::successors(anchor, |link| issuer_among(&authorities, link));
        let ca = path.take(LONGEST_CHAIN).map(end_of).min();
        Self {
            ca: ca.or(authorities.iter().map(end_of).max()).unwrap_or(0),
            own: chain.iter().map(end_of).min().unwrap_or(0),
        }
    }

    /// Logs each of `files` that holds a certificate with less than 30 days left.
    pub(crate) fn warn_if_near(self, files: &Files) {
        let now = UnixTime::now().as_secs() as i64;
        let own = files.identity.as_ref().map(|(path, _)| (path, self.own));
        for (path, end) in own.into_iter().chain([(&files.ca, self.ca)]) {
            if end - now < WARNING_SECONDS {
                let time = UNIX_EPOCH + Duration::from_secs(end.try_into().unwrap_or(0));
                tracing::warn!(
                    "a certificate in {} expires at {}; replace it, and send SIGHUP",
                    path.display(),
                    humantime::format_rfc3339_seconds(time)
                );
            }
        }
    }
}
