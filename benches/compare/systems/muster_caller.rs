//! One caller of muster, over bare HTTP or through the client library.

use std::time::Duration;

use futures::{StreamExt, stream};
use muster_client::{Client, KeyOperation, KeyVerb, Registration, SessionSpec, query};

use super::service_api::{ServiceApi, numbers};
use super::{Connection, Watcher};
use crate::row::{Row, TAGS};

/// How a row is written over HTTP. The library always names the node, and sends an idempotency key.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Writes {
    /// With the secret of the row's node.
    #[default]
    AsNode,
    WithIdempotencyKey,
    WithoutNode,
    /// Without a node too, since an instance with a TTL needs none.
    WithTtl,
}

pub(super) enum Api {
    Http(ServiceApi),
    Library(Client),
}

pub(crate) struct Caller {
    pub(super) api: Api,
    pub(super) writes: Writes,
}

fn registration(row: &Row) -> Registration {
    let new = Registration::new(&row.service, &row.id).node(row.node.id()).datacenter("dc1");
    let placed = new.job(&row.service).allocation(&row.allocation);
    TAGS.into_iter().fold(placed.address(&row.address).port(row.port), Registration::tag)
}

impl Writes {
    fn headers(self, row: &Row) -> String {
        let token = || format!("X-Nomad-Token: {}\r\n", row.node.secret());
        match self {
            Self::AsNode => token(),
            Self::WithIdempotencyKey => {
                format!("{}Idempotency-Key: {:032x}\r\n", token(), rand::random::<u128>())
            }
            Self::WithoutNode | Self::WithTtl => String::new(),
        }
    }

    fn json(self, row: &Row) -> String {
        match self {
            Self::AsNode | Self::WithIdempotencyKey => row.json(),
            Self::WithoutNode => row.json_with(r#""NodeID":"""#),
            Self::WithTtl => row.json_with(r#""TTL":"1h""#),
        }
    }
}

impl Caller {
    fn client(&self) -> &Client {
        let Api::Library(client) = &self.api else { panic!("only the client library does this") };
        client
    }

    async fn register(&mut self, rows: &[Row]) -> bool {
        match &mut self.api {
            Api::Http(api) => {
                let headers = self.writes.headers(&rows[0]);
                let rows: Vec<String> = rows.iter().map(|row| self.writes.json(row)).collect();
                let body = format!(r#"{{"Services":[{}]}}"#, rows.join(","));
                api.send_with("PUT", "/v1/services", &headers, body).await.is_some()
            }
            Api::Library(client) => {
                let as_node = client.with_token(&rows[0].node.secret());
                as_node.register(rows.iter().map(registration)).await.is_ok()
            }
        }
    }

    pub(crate) async fn delete(&mut self, row: &Row) -> bool {
        match &mut self.api {
            Api::Http(api) => {
                let path = format!("/v1/service/{}/{}", row.service, row.id);
                let headers = self.writes.headers(row);
                api.send_with("DELETE", &path, &headers, String::new()).await.is_some()
            }
            Api::Library(client) => {
                client.with_token(&row.node.secret()).deregister("default", &row.id).await.is_ok()
            }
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
        match &mut self.api {
            Api::Http(api) => api.read(service).await,
            Api::Library(client) => {
                Some(client.read(query::Service::named(service)).await.ok()?.value.instances.len())
            }
        }
    }

    async fn allocate(&mut self, name: &str) -> u64 {
        match &mut self.api {
            Api::Http(api) => {
                let reply = api.send("PUT", &format!("/v1/identity/{name}"), String::new()).await;
                numbers(&reply.unwrap().body, "\"UID\":").next().unwrap()
            }
            Api::Library(client) => client.ensure_identity(name).await.unwrap().identity.uid.into(),
        }
    }

    async fn put(&mut self, key: &str, value: String) {
        match &mut self.api {
            Api::Http(api) => assert_eq!(
                api.send("PUT", &format!("/v1/kv/{key}"), value).await.unwrap().body,
                b"true"
            ),
            Api::Library(client) => _ = client.put_key(key, value).await.unwrap(),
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
        match &mut self.api {
            Api::Http(api) => api.list().await,
            Api::Library(client) => {
                client.read(query::Services::in_namespace("default")).await.unwrap().value.len()
            }
        }
    }

    async fn watch(&mut self, service: &str) -> Watcher {
        let mut watch = match &mut self.api {
            Api::Http(api) => return api.watch(service).await,
            Api::Library(client) => client.watch(query::Service::named(service)),
        };
        watch.next().await.unwrap();
        let wake_ups = stream::unfold(watch, async |mut watch| {
            let instances = watch.next().await.unwrap().value.instances;
            Some((instances.iter().map(|instance| instance.port as u16).max().unwrap(), watch))
        });
        wake_ups.boxed_local()
    }
}
