//! A cluster of muster, with the nodes that the rows belong to.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, NodeSpec, PolicySpec, Tls, TokenSpec};
use muster_harness::{Builder, Cluster, eventually, require, widen_default_pool};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::System;
use super::muster_caller::{Api, Caller, Writes};
use super::service_api::Endpoint;
use crate::load::rate;
use crate::row::{NODES, Node};

const RIGHTS: &str =
    r#"namespace "default" { policy = "write" } identity_prefix "" { policy = "write" }"#;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Via {
    #[default]
    Http,
    /// The client library, with a connection for each caller, as agents have.
    Library,
    /// The client library, with one connection for all callers, as the tasks of one program have.
    SharedClient,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) via: Via,
    pub(crate) writes: Writes,
    pub(crate) calls_follower: bool,
    pub(crate) tls: bool,
    pub(crate) acl: bool,
    /// Keys are served over HTTP only by Consul's API, which release 0.1.0 lacks.
    pub(crate) consul: bool,
}

pub(crate) struct Muster {
    cluster: Cluster,
    options: Options,
    /// One for each server.
    shared_clients: Vec<Client>,
    tls: Option<(Tls, TlsConnector)>,
    admin_token: String,
    token: Option<Arc<str>>,
}

pub(crate) fn version(binary: &Path) -> Option<String> {
    let output = std::process::Command::new(binary).arg("--version").output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.split_whitespace().nth(1)?.to_owned())
}

impl Muster {
    pub(crate) async fn start(binary: &Path, size: usize, options: Options) -> Self {
        let builder = Builder::new(binary, size).flag("--heartbeat-ttl", "1h");
        let builder = if options.consul { builder.with_consul() } else { builder };
        let mut cluster = if options.acl { builder.switch("--acl") } else { builder }.plan();
        let tls = if options.tls { Some(secure(&mut cluster).await) } else { None };
        cluster.servers.iter_mut().for_each(|server| server.start());
        let mut muster = Self {
            cluster,
            options,
            shared_clients: Vec::new(),
            tls,
            admin_token: String::new(),
            token: None,
        };
        for server in 0..size {
            eventually("a healthy server", async || muster.admin(server).check_health().await)
                .await;
        }
        if options.acl {
            muster.admin_token = muster.admin(0).bootstrap(None).await.unwrap().secret;
            muster.admin(0).put_policy(PolicySpec::new("work", RIGHTS)).await.unwrap();
            let token = muster.admin(0).create_token(TokenSpec::client().policy("work")).await;
            muster.token = Some(token.unwrap().secret.into());
        }
        widen_default_pool(&muster.admin(0)).await;
        let register = async |client: &mut Client, number| {
            let node = Node(number);
            let spec = NodeSpec::new(node.name()).id(node.id()).secret(node.secret());
            client.register_node(spec).await.unwrap();
        };
        rate(vec![muster.admin(0); 64], |number| number < NODES, register).await;
        muster.shared_clients = (0..size).map(|server| muster.client(server)).collect();
        muster
    }

    /// On a connection of its own.
    pub(crate) fn admin(&self, server: usize) -> Client {
        let address = [&self.cluster[server].rpc];
        let client = self
            .tls
            .as_ref()
            .map_or_else(|| Client::new(address), |(tls, _)| Client::secure(address, tls));
        client.unwrap().with_token(&self.admin_token)
    }

    /// It makes one attempt, as a bare connection does.
    fn client(&self, server: usize) -> Client {
        let client = self.admin(server).with_token(self.token.as_deref().unwrap_or_default());
        client.with_timeout(Duration::ZERO).pinned()
    }

    pub(crate) async fn connect_via(&self, server: usize, via: Via) -> Option<Caller> {
        let client = match via {
            Via::Http => return self.connect_to(&self.cluster[server].http).await,
            Via::Library => self.client(server),
            Via::SharedClient => self.shared_clients[server].clone(),
        };
        // The health check makes the connection.
        let _ = client.check_health().await;
        Some(Caller { api: Api::Library(client), writes: self.options.writes })
    }

    async fn connect_to(&self, address: &str) -> Option<Caller> {
        let tls = self.tls.as_ref().map(|(_, connector)| connector.clone());
        let endpoint = Endpoint { address: address.into(), tls, token: self.token.clone() };
        Some(Caller { api: Api::Http(endpoint.open().await?), writes: self.options.writes })
    }
}

async fn secure(cluster: &mut Cluster) -> (Tls, TlsConnector) {
    cluster.cli_ok(&["tls", "init", "--dir", "certs"]).await;
    let dir = cluster.dir().join("certs");
    for server in &mut cluster.servers {
        for (flag, file) in
            [("--tls-ca", "ca.pem"), ("--tls-cert", "server.pem"), ("--tls-key", "server-key.pem")]
        {
            server.set_flag(flag, dir.join(file).to_str());
        }
    }
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(dir.join("ca.pem")).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (Tls::new(dir.join("ca.pem")).unwrap(), Arc::new(config).into())
}

impl System for Muster {
    type Connection = Caller;

    fn size(&self) -> usize {
        self.cluster.servers.len()
    }

    async fn leader(&self) -> usize {
        let servers = eventually("a leader", async || {
            let servers = self.admin(0).status().await.map(|status| status.servers);
            require(servers.unwrap_or_default(), |all| all.iter().any(|server| server.leader))
        });
        let leader = servers.await.into_iter().find(|server| server.leader).unwrap();
        self.cluster.servers.iter().position(|server| server.name == leader.name).unwrap()
    }

    async fn connect(&self, server: usize) -> Option<Caller> {
        self.connect_via(server, self.options.via).await
    }

    async fn contact(&self) -> usize {
        (self.leader().await + usize::from(self.options.calls_follower)) % self.size()
    }

    async fn connect_for_keys(&self, server: usize) -> Option<Caller> {
        if self.options.via != Via::Http {
            self.connect(server).await
        } else {
            self.connect_to(&self.cluster[server].consul.0).await
        }
    }

    fn pid(&self, server: usize) -> u32 {
        self.cluster[server].pid()
    }

    fn data_dir(&self, server: usize) -> PathBuf {
        self.cluster[server].data_dir.clone()
    }

    fn kill(&mut self, server: usize) {
        self.cluster[server].kill();
    }

    fn restart(&mut self, server: usize) {
        self.cluster[server].start();
    }
}
