//! TLS to other people's applications, for health checks.
//!
//! A check should pass wherever `curl` succeeds. So beside what webpki accepts, this takes what
//! OpenSSL's tools make by default: a certificate that is its own authority, a certificate of version 1,
//! and a host name that stands only in the subject.

use std::io;
use std::sync::{Arc, LazyLock};

use muster_platform::{ByteStream, Connection};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;
use webpki::RawPublicKeyEntity;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

use crate::load::plainly;

/// Whose certificates are accepted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Trust {
    #[default]
    System,
    /// In PEM.
    Authorities(Arc<str>),
    Anybody,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ApplicationTls {
    trust: Trust,
    /// It stands in for the host that is dialled.
    server_name: Option<ServerName<'static>>,
}

impl ApplicationTls {
    /// Fails if the authorities cannot be read.
    pub fn trusting(trust: Trust) -> Result<Self, String> {
        if matches!(trust, Trust::Authorities(_)) {
            Verifier::new(&trust)?;
        }
        Ok(Self { trust, server_name: None })
    }

    pub fn with_server_name(self, name: Option<&str>) -> Result<Self, String> {
        let server_name = name.map(|name| parse_name(name.trim())).transpose()?;
        Ok(Self { server_name, ..self })
    }

    /// Shakes hands with `host` on `stream`, and offers it the one `protocol` by ALPN.
    pub async fn connect(
        &self,
        stream: impl ByteStream + 'static,
        host: &str,
        protocol: &str,
    ) -> Result<Connection, String> {
        let name = self.server_name.clone().map_or_else(|| parse_name(host), Ok)?;
        let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Verifier::new(&self.trust)?)
            .with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        config.resumption = Resumption::disabled();
        let shaken = TlsConnector::from(Arc::new(config)).connect(name.clone(), stream).await;
        Ok(Box::new(shaken.map_err(|error| explain(&error, &name))?))
    }
}

fn parse_name(text: &str) -> Result<ServerName<'static>, String> {
    ServerName::try_from(text.to_owned())
        .map_err(|_| format!("{text:?} is neither a host's name nor an IP address"))
}

fn explain(error: &io::Error, name: &ServerName) -> String {
    use CertificateError::*;
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            format!("the certificate is not for {}; set tls_server_name", name.to_str())
        }
        Some(Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_))) => {
            "the certificate is not trusted; name it or its authority in ca_file".into()
        }
        Some(other) => plainly(other),
        None => error.to_string(),
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts every certificate.
    roots: Option<RootCertStore>,
    /// The certificates that the user has named.
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trust: &Trust) -> Result<Arc<Self>, String> {
        static OF_SYSTEM: LazyLock<Arc<Verifier>> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Verifier::with(Some(roots), Vec::new())
        });
        match trust {
            Trust::System => Ok(OF_SYSTEM.clone()),
            Trust::Anybody => Ok(Self::with(None, Vec::new())),
            Trust::Authorities(pem) => {
                let named: Result<Vec<_>, _> =
                    CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
                let named = named.unwrap_or_default();
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(named.iter().cloned());
                if roots.is_empty() {
                    return Err("holds no certificate in PEM, or a damaged one".into());
                }
                Ok(Self::with(Some(roots), named))
            }
        }
    }

    fn with(roots: Option<RootCertStore>, named: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Arc::new(Self { roots, named, algorithms })
    }

    /// Whether the user has named this very certificate, or the authority that has signed it.
    fn vouches_for(&self, der: &CertificateDer, leaf: &X509Certificate) -> bool {
        let has_signed = |authority: X509Certificate| {
            let may_sign = authority.is_ca() || authority.extensions().is_empty();
            // Only webpki applies an authority's constraints on names.
            may_sign
                && matches!(authority.name_constraints(), Ok(None))
                && authority.subject() == leaf.issuer()
                && leaf.verify_signature(Some(authority.public_key())).is_ok()
        };
        self.named.iter().any(|named| named == der || parse(named).is_ok_and(has_signed))
    }
}

fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, Error> {
    let parsed = x509_parser::parse_x509_certificate(der);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn check_fitness(leaf: &X509Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let now = now.as_secs() as i64;
    let uses = leaf.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    if now < leaf.validity().not_before.timestamp() {
        Err(CertificateError::NotValidYet)
    } else if now > leaf.validity().not_after.timestamp() {
        Err(CertificateError::Expired)
    } else if uses.is_some_and(|uses| !uses.value.server_auth) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

fn has_alternative_names(leaf: &X509Certificate) -> bool {
    let extension = leaf.subject_alternative_name().ok().flatten();
    let mut names = extension.iter().flat_map(|extension| &extension.value.general_names);
    names.any(|name| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_)))
}

fn public_key(der: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(parse(der)?.public_key().raw.to_vec().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let leaf = parse(der)?;
        let chained = ParsedCertificate::try_from(der).and_then(|parsed| {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                chain,
                now,
                self.algorithms.all,
            )
        });
        match chained {
            Err(_) if self.vouches_for(der, &leaf) => check_fitness(&leaf, now)?,
            chained => chained?,
        }
        if has_alternative_names(&leaf) {
            verify_server_name(&ParsedCertificate::try_from(der)?, name)?;
        } else {
            let common_name = leaf.subject().iter_common_name().last();
            let common_name = common_name.and_then(|own| own.as_str().ok()).unwrap_or_default();
            if !common_name.eq_ignore_ascii_case(&name.to_str()) {
                return Err(CertificateError::NotValidForName.into());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    /// Both checks of a signature go by the bare key, since webpki reads no certificate of version 1.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(der)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms.any(|own| key.verify_signature(*own, message, signed.signature()).is_ok()) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(der)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
