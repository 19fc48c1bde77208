//! muster, over HTTP or through its client library, which speaks gRPC.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use muster_client::{
    Client, KeyOperation, KeyVerb, PolicySpec, Registration, SessionSpec, Tls, TokenSpec, query,
};
use muster_harness::{Builder, Cluster, eventually, require, widen_default_pool};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::service_api::{Endpoint, ServiceApi, numbers};
use super::{Connection, System, Watcher};
use crate::row::{Row, TAGS};

const RIGHTS: &str =
    r#"namespace "default" { policy = "write" } identity_prefix "" { policy = "write" }"#;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Options {
    pub(crate) grpc: bool,
    pub(crate) tls: bool,
    pub(crate) acl: bool,
    /// Keys are served over HTTP only by Consul's API, which release 0.1.0 lacks.
    pub(crate) consul: bool,
}

pub(crate) struct Muster {
    cluster: Cluster,
    grpc: bool,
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
        let builder = Builder::new(binary, size);
        let builder = if options.consul { builder.with_consul() } else { builder };
        let mut cluster = if options.acl { builder.switch("--acl") } else { builder }.plan();
        let tls = if options.tls { Some(secure(&mut cluster).await) } else { None };
        cluster.servers.iter_mut().for_each(|server| server.start());
        let mut muster =
            Self { cluster, grpc: options.grpc, tls, admin_token: String::new(), token: None };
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

    pub(crate) async fn connect_by(&self, server: usize, grpc: bool) -> Option<Caller> {
        if grpc {
            let client = self.admin(server).with_token(self.token.as_deref().unwrap_or_default());
            // One attempt, as on a bare connection. The health check makes the connection.
            let client = client.with_timeout(Duration::ZERO);
            let _ = client.check_health().await;
            return Some(Caller::Grpc(client));
        }
        self.connect_to(&self.cluster[server].http).await
    }

    async fn connect_to(&self, address: &str) -> Option<Caller> {
        let tls = self.tls.as_ref().map(|(_, connector)| connector.clone());
        let endpoint = Endpoint { address: address.into(), tls, token: self.token.clone() };
        endpoint.open().await.map(Caller::Http)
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
        self.connect_by(server, self.grpc).await
    }

    async fn connect_for_keys(&self, server: usize) -> Option<Caller> {
        if self.grpc {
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

pub(crate) enum Caller {
    Http(ServiceApi),
    Grpc(Client),
}

fn registration(row: &Row) -> Registration {
    let new = Registration::new(&row.service, &row.id).datacenter("dc1").job(&row.service);
    let placed = new.allocation(&row.allocation).address(&row.address).port(row.port);
    TAGS.into_iter().fold(placed, Registration::tag)
}

impl Caller {
    fn client(&self) -> &Client {
        let Self::Grpc(client) = self else { panic!("only the client library does this") };
        client
    }

    async fn register(&mut self, rows: &[Row]) -> bool {
        match self {
            Self::Http(api) => {
                let rows: Vec<String> = rows.iter().map(Row::json).collect();
                let body = format!(r#"{{"Services":[{}]}}"#, rows.join(","));
                api.send("PUT", "/v1/services", body).await.is_some()
            }
            Self::Grpc(client) => client.register(rows.iter().map(registration)).await.is_ok(),
        }
    }

    pub(crate) async fn delete(&mut self, Row { service, id, .. }: &Row) -> bool {
        match self {
            Self::Http(api) => api
                .send("DELETE", &format!("/v1/service/{service}/{id}"), String::new())
                .await
                .is_some(),
            Self::Grpc(client) => client.deregister("default", id).await.is_ok(),
        }
    }
}

impl Connection for Caller {
    async fn write(&mut self, row: &Row) -> bool {
        self.register(std::slice::from_ref(row)).await
    }

    async fn write_all(&mut self, rows: &[Row]) {
        assert!(self.register(rows).await);
    }

    async fn read(&mut self, service: &str) -> Option<usize> {
        match self {
            Self::Http(api) => api.read(service).await,
            Self::Grpc(client) => {
                Some(client.read(query::Service::named(service)).await.ok()?.value.instances.len())
            }
        }
    }

    async fn allocate(&mut self, name: &str) -> u64 {
        match self {
            Self::Http(api) => {
                let reply = api.send("PUT", &format!("/v1/identity/{name}"), String::new()).await;
                numbers(&reply.unwrap().body, "\"UID\":").next().unwrap()
            }
            Self::Grpc(client) => client.ensure_identity(name).await.unwrap().identity.uid.into(),
        }
    }

    async fn put(&mut self, key: &str, value: String) {
        match self {
            Self::Http(api) => assert_eq!(
                api.send("PUT", &format!("/v1/kv/{key}"), value).await.unwrap().body,
                b"true"
            ),
            Self::Grpc(client) => _ = client.put_key(key, value).await.unwrap(),
        }
    }

    async fn open_session(&mut self) -> String {
        self.client()
            .create_session(SessionSpec::new("").ttl(Duration::from_secs(3600)))
            .await
            .unwrap()
            .id
    }

    async fn lock(&mut self, name: &str, session: &str) -> String {
        let wait = KeyOperation::new(KeyVerb::Wait, name).with_session(session);
        let joined =
            self.client().transact([wait, KeyOperation::new(KeyVerb::Get, name)]).await.unwrap();
        if joined.results[0].session != session {
            let mut watch =
                self.client().watch(query::Session::with_id(session)).after(joined.index);
            assert_eq!(watch.next().await.unwrap().value.unwrap().waits_for, "");
        }
        name.into()
    }

    /// This fails unless the session has held the lock.
    async fn unlock(&mut self, key: &str, session: &str) {
        self.client()
            .transact([KeyOperation::new(KeyVerb::Unlock, key).with_session(session)])
            .await
            .unwrap();
    }

    async fn list(&mut self) -> usize {
        match self {
            Self::Http(api) => api.list().await,
            Self::Grpc(client) => {
                client.read(query::Services::in_namespace("default")).await.unwrap().value.len()
            }
        }
    }

    async fn watch(&mut self, service: &str) -> Watcher {
        let mut watch = match self {
            Self::Http(api) => return api.watch(service).await,
            Self::Grpc(client) => client.watch(query::Service::named(service)),
        };
        watch.next().await.unwrap();
        let wake_ups = stream::unfold(watch, async |mut watch| {
            let instances = watch.next().await.unwrap().value.instances;
            Some((instances.iter().map(|instance| instance.port as u16).max().unwrap(), watch))
        });
        wake_ups.boxed_local()
    }
}
