//! From files to rustls's settings. A mistake is found here, and not at some later handshake.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use muster_platform::{Disk, System};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use crate::{Bearer, Expiry, Files, Role};

const FILE_BYTES: u64 = 1 << 20;
const H2: &[u8] = b"h2";

pub(crate) struct Loaded {
    pub(crate) dialling: Arc<ClientConfig>,
    /// For HTTP/1.1, and for gRPC. A client has them only if its certificate is meant for serving too.
    pub(crate) accepting: Option<[Arc<ServerConfig>; 2]>,
    pub(crate) expiry: Expiry,
    /// Set if this host's clock has yet to reach the start of its certificate. The text names the file.
    pub(crate) too_early: Option<String>,
}

fn start_of(certificate: &CertificateDer) -> UnixTime {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    let seconds = parsed.map_or(0, |(_, parsed)| parsed.validity().not_before.timestamp());
    UnixTime::since_unix_epoch(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

fn is_for_serving(certificate: &CertificateDer) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
        parsed.extended_key_usage().ok().flatten().is_some_and(|usage| usage.value.server_auth)
    })
}

fn at<E: Display>(path: &Path) -> impl Fn(E) -> String {
    move |cause| format!("{}: {cause}", path.display())
}

pub(crate) fn read_text(disk: &(dyn Disk + 'static), path: &Path) -> Result<String, String> {
    let bytes = disk.read(path, FILE_BYTES).map_err(at(path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Returns the one word that a file of this machine holds, or nothing if the file is empty.
pub fn read_secret(path: &Path) -> Result<String, String> {
    read_secret_on(&System, path)
}

/// As [`read_secret`], for a file on `disk`.
pub fn read_secret_on(disk: &(dyn Disk + 'static), path: &Path) -> Result<String, String> {
    let text = read_text(disk, path)?;
    let secret =
        Some(text.trim()).filter(|secret| secret.bytes().all(|byte| byte.is_ascii_graphic()));
    secret.map(Into::into).ok_or_else(|| at(path)("must hold a secret and nothing else"))
}

pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(read_text(&System, path)?.as_bytes())
        .map(Result::ok)
        .collect();
    all.filter(|all| !all.is_empty())
        .ok_or_else(|| at(path)("holds no certificate in PEM, or a damaged one"))
}

pub(crate) fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let key = PrivateKeyDer::from_pem_slice(read_text(&System, path)?.as_bytes());
    key.map_err(|_| at(path)("holds no private key in PEM, or an encrypted one"))
}

/// rustls's words for these are the names of its types.
pub(crate) fn plainly(error: &Error) -> String {
    use CertificateError::*;
    match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "the certificate is not signed by the CA of --tls-ca".into()
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "the certificate has expired".into()
        }
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => {
            "the certificate is not valid yet; check the clock".into()
        }
        Error::InconsistentKeys(_) => "the key does not belong to the certificate".into(),
        Error::InvalidMessage(_) => "the other end does not speak TLS".into(),
        other => other.to_string(),
    }
}

impl Loaded {
    /// `region` is set for a server.
    pub(crate) fn read(files: &Files, region: Option<&str>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        let authorities = certificates(&files.ca)?;
        authorities.iter().cloned().try_for_each(|ca| roots.add(ca)).map_err(at(&files.ca))?;
        let roots = Arc::new(roots);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        // Whether a request needs a certificate depends on the request.
        let of_clients = of_clients.allow_unauthenticated().build().map_err(at(&files.ca))?;
        let chains = WebPkiServerVerifier::builder_with_provider(roots, provider.clone())
            .build()
            .map_err(at(&files.ca))?;
        let of_servers = Arc::new(ByRole { chains, is_dialled_by_role: region.is_some() });
        let dialling = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let dialling = dialling
            .map_err(at(&files.ca))?
            .dangerous()
            .with_custom_certificate_verifier(of_servers.clone());

        let Some((path, key_path)) = &files.identity else {
            return Ok(Self {
                dialling: for_dialling(dialling.with_no_client_auth()),
                accepting: None,
                expiry: Expiry::of(&[], &authorities),
                too_early: None,
            });
        };
        let chain = certificates(path)?;
        let unsound = |error: Error| at(path)(plainly(&error));
        // A host may boot with its clock behind, and must then wait and not give up.
        let clock = UnixTime::now();
        let now = chain.iter().map(start_of).fold(clock, UnixTime::max);
        let too_early = (now > clock).then(|| unsound(CertificateError::NotValidYet.into()));
        let key = private_key(key_path)?;
        if let Some(region) =
            region.filter(|region| !Bearer::of(&chain[0]).is(Role::Server, region))
        {
            let name = Role::Server.name_in(region);
            return Err(at(path)(format!(
                "is not a server's certificate for region {region:?}, which would have the name {name}"
            )));
        }
        let expiry = Expiry::of(&chain, &authorities);
        of_clients.verify_client_cert(&chain[0], &chain[1..], now).map_err(unsound)?;
        let dialling = dialling.with_client_auth_cert(chain.clone(), key.clone_key());
        let dialling = for_dialling(dialling.map_err(|error| at(key_path)(plainly(&error)))?);
        match region.map(|region| Role::Server.name_in(region)) {
            Some(name) => {
                let name = ServerName::try_from(name.as_str()).map_err(at(path))?;
                of_servers
                    .verify_server_cert(&chain[0], &chain[1..], &name, &[], now)
                    .map_err(unsound)?;
            }
            None if is_for_serving(&chain[0]) => {}
            None => return Ok(Self { dialling, accepting: None, expiry, too_early }),
        }
        let accepting =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let accepting = accepting.and_then(|builder| {
            builder.with_client_cert_verifier(of_clients).with_single_cert(chain, key)
        });
        let mut accepting = accepting.map_err(unsound)?;
        // A resumed session would skip the check of the caller's certificate.
        accepting.session_storage = Arc::new(NoServerSessionStorage {});
        accepting.send_tls13_tickets = 0;
        let speaking = |protocol: &[u8]| {
            let mut config = accepting.clone();
            config.alpn_protocols = vec![protocol.to_vec()];
            Arc::new(config)
        };
        Ok(Self {
            dialling,
            accepting: Some([speaking(b"http/1.1"), speaking(H2)]),
            expiry,
            too_early,
        })
    }
}

fn for_dialling(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![H2.to_vec()];
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

/// Checks the chain as usual, but for a server's name in place of the host that was dialled.
#[derive(Debug)]
struct ByRole {
    chains: Arc<WebPkiServerVerifier>,
    /// A server dials the name of a region's servers. For a client any region's will do, and so will
    /// the host's own, as a proxy has.
    is_dialled_by_role: bool,
}

impl ServerCertVerifier for ByRole {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        dialled: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let bearer = Bearer::of(certificate);
        let name =
            bearer.server_name().filter(|_| !self.is_dialled_by_role).map(ServerName::try_from);
        let name = name.transpose().map_err(|_| CertificateError::NotValidForName)?;
        self.chains.verify_server_cert(
            certificate,
            chain,
            name.as_ref().unwrap_or(dialled),
            ocsp,
            now,
        )
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
