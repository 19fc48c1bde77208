//! Making an authority, and a certificate for the servers and one for their clients.

use std::error::Error;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use muster_platform::System;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::ServerName;
use x509_parser::extensions::GeneralName;

use crate::load::{certificates, private_key, read_text};
use crate::{Bearer, Files, Role, Tls};

const AUTHORITY_LIFE: Duration = Duration::from_secs(20 * 365 * 86_400);
/// So that a host whose clock is behind accepts a new certificate.
const BACKDATING: Duration = Duration::from_secs(3600);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub struct Order<'a> {
    pub dir: &'a Path,
    pub region: &'a str,
    /// The names and addresses under which other programs dial the servers.
    pub hosts: &'a [String],
    /// The same for the agents. With `None`, agents get no certificate to serve with.
    pub agent_hosts: Option<&'a [String]>,
    pub valid_for: Duration,
}

type Failure = Box<dyn Error + Send + Sync>;

impl Order<'_> {
    pub fn has_certificates(&self) -> bool {
        ["server.pem", "server-key.pem", "client.pem", "client-key.pem"]
            .iter()
            .any(|name| self.dir.join(name).exists())
    }

    pub fn check(&self) -> Result<(), String> {
        let name = Role::Server.name_in(self.region);
        ServerName::try_from(&*name)
            .map_err(|_| format!("--region: {name:?} cannot be a name in a certificate"))?;
        let is_host = |host: &str| ServerName::try_from(host.trim_start_matches("*.")).is_ok();
        let of_servers = self.hosts.iter().map(|host| ("--host", host));
        let of_agents = self.agent_hosts.into_iter().flatten().map(|host| ("--agent-host", host));
        match of_servers.chain(of_agents).find(|(_, host)| !is_host(host)) {
            Some((flag, host)) => Err(format!(
                "{flag}: {host:?} is neither a host's name nor an IP address; give it without a port"
            )),
            None => Ok(()),
        }
    }

    /// Replaces any certificates, but never an authority. Returns whether it made one.
    pub fn issue(&self) -> Result<bool, Failure> {
        let ca_path = self.dir.join("ca.pem");
        let key_path = self.dir.join("ca-key.pem");
        let is_new = !ca_path.exists() && !key_path.exists();
        let mut files = Vec::new();
        let (ca, issuer) = if is_new {
            let key = KeyPair::generate()?;
            let mut params = params(Vec::new(), "muster CA", AUTHORITY_LIFE)?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let ca = params.self_signed(&key)?.pem();
            files.push(("ca-key.pem".to_owned(), key.serialize_pem()));
            files.push(("ca.pem".to_owned(), ca.clone()));
            (ca, Issuer::new(params, key))
        } else {
            (read_text(&System, &ca_path)?, existing_issuer(&ca_path, &key_path)?)
        };
        let mut holders =
            vec![("server", Role::Server, Some(self.hosts)), ("client", Role::Client, None)];
        holders.extend(self.agent_hosts.map(|hosts| ("agent", Role::Client, Some(hosts))));
        for (holder, role, served) in holders {
            let name = role.name_in(self.region);
            let hosts = served
                .into_iter()
                .flat_map(|hosts| LOOPBACK.map(String::from).into_iter().chain(hosts.to_vec()));
            let key = KeyPair::generate()?;
            let mut params =
                params([name.clone()].into_iter().chain(hosts).collect(), &name, self.valid_for)?;
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages =
                if served.is_some() { vec![ServerAuth, ClientAuth] } else { vec![ClientAuth] };
            params.use_authority_key_identifier_extension = true;
            files.push((format!("{holder}-key.pem"), key.serialize_pem()));
            files.push((format!("{holder}.pem"), params.signed_by(&key, &issuer)?.pem()));
        }
        self.write(&files, &ca).map(|()| is_new)
    }

    /// Drafts all and tries them out before it replaces any, since an old CA may not fit its key.
    fn write(&self, files: &[(String, String)], ca: &str) -> Result<(), Failure> {
        fs::create_dir_all(self.dir)?;
        let drafts = tempfile::TempDir::with_prefix_in(".draft-", self.dir)?;
        let draft = |name: &str| drafts.path().join(name);
        fs::set_permissions(drafts.path(), Permissions::from_mode(0o700))?;
        fs::write(draft("ca.pem"), ca)?;
        for (name, text) in files {
            let mut file = File::create(draft(name))?;
            file.set_permissions(Permissions::from_mode(if name.ends_with("-key.pem") {
                0o600
            } else {
                0o644
            }))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
        }
        let identity = Some((draft("server.pem"), draft("server-key.pem")));
        Tls::for_server(Files { ca: draft("ca.pem"), identity }, self.region)
            .map_err(|_| "the certificate in ca.pem has expired, or is no CA")?;
        files.iter().try_for_each(|(name, _)| fs::rename(draft(name), self.dir.join(name)))?;
        Ok(File::open(self.dir)?.sync_all()?)
    }
}

/// While a CA is being replaced, `ca.pem` holds two. The one that fits the key signs.
fn existing_issuer(ca_path: &Path, key_path: &Path) -> Result<Issuer<'static, KeyPair>, Failure> {
    let key = KeyPair::try_from(&private_key(key_path)?)
        .map_err(|_| "ca-key.pem holds a kind of key that muster cannot sign with")?;
    let authorities = certificates(ca_path)?;
    let fitting = authorities.iter().filter_map(|der| {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
        let fits = *parsed.public_key().subject_public_key.data == *key.public_key_raw();
        fits.then(|| (parsed.validity().not_after.timestamp(), der))
    });
    let (_, der) = fitting
        .max_by_key(|(end, _)| *end)
        .ok_or("no certificate in ca.pem belongs to ca-key.pem")?;
    Ok(Issuer::from_ca_cert_der(der, key)?)
}

/// What a certificate was made for.
#[derive(Default)]
pub struct Issued {
    pub region: Option<String>,
    /// Without loopback.
    pub hosts: Vec<String>,
}

impl Issued {
    /// A certificate that is missing or damaged was made for nothing.
    pub fn in_file(path: &Path) -> Self {
        let chain = certificates(path).unwrap_or_default();
        let Some(der) = chain.first() else { return Self::default() };
        let bearer = Bearer::of(der);
        let own_name = bearer.server_name();
        let parsed = x509_parser::parse_x509_certificate(der).ok();
        let extension = parsed.as_ref().and_then(|(_, own)| own.subject_alternative_name().ok()?);
        let names = extension.iter().flat_map(|extension| &extension.value.general_names);
        let is_role = |host: &str| Some(host) == own_name || Role::Client.region_in(host).is_some();
        let is_given = |host: &String| !LOOPBACK.contains(&&**host) && !is_role(host);
        Self {
            region: own_name.and_then(|name| Role::Server.region_in(name)).map(Into::into),
            hosts: names.filter_map(host_in).filter(is_given).collect(),
        }
    }
}

fn host_in(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let four = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let sixteen = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
            Some(four.or(sixteen).ok()?.to_string())
        }
        _ => None,
    }
}

fn params(
    names: Vec<String>,
    common_name: &str,
    life: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    let now = SystemTime::now();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (now - BACKDATING).into();
    params.not_after = (now + life.min(AUTHORITY_LIFE)).into();
    Ok(params)
}
