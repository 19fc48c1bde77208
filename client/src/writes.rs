//! The writes. Those that return a number return the index from which reads show them.

use std::time::Duration;

use muster_proto::v1::catalog_client::CatalogClient;
use muster_proto::v1::identities_client::IdentitiesClient;
use muster_proto::v1::*;

use crate::{Claim, Client, Error, NamespaceSpec, NodeSpec, PoolSpec, Registration};

/// The result of [`Client::ensure_identity`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Ensured {
    /// As it now stands.
    pub identity: Identity,
    /// Whether this call made it.
    pub created: bool,
}

/// The result of [`Client::register_node`]. It holds a secret, so it has no `Debug`.
#[derive(Clone)]
#[non_exhaustive]
pub struct NodeCredentials {
    /// For [`Registration::node`].
    pub id: String,
    /// For [`Client::with_token`]. The cluster keeps only its hash.
    pub secret: String,
    /// From which reads show the node.
    pub index: u64,
    /// The node goes down unless it calls [`Client::heartbeat`] within this time.
    pub heartbeat_ttl: Duration,
}

/// The result of [`Client::heartbeat`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Heard {
    /// The node goes down unless it is heard from again within this time.
    pub heartbeat_ttl: Duration,
    /// Of the last change to the node or to one of its instances.
    pub index: u64,
}

macro_rules! send {
    ($client:expr, $stub:ident::$method:ident, $request:expr) => {
        $client
            .write($request, |channel, request| async {
                $stub::new(channel).$method(request).await
            })
            .await
    };
}

pub(crate) use send;

impl Client {
    /// Stores all of the instances, or none and reports every problem. The answer names those that
    /// initializers hold.
    pub async fn register(
        &self,
        instances: impl IntoIterator<Item = Registration>,
    ) -> Result<RegisterInstancesResponse, Error> {
        let instances = instances.into_iter().map(|registration| registration.0).collect();
        let request = RegisterInstancesRequest { instances, if_index: None };
        send!(self, CatalogClient::register_instances, request)
    }

    /// Stores one instance if `modify_index` is the stored one's, or is 0 and there is none.
    /// Otherwise it fails with [`Reason::Conflict`]. It needs cluster version 0.2.0.
    pub async fn register_if_index(
        &self,
        instance: Registration,
        modify_index: u64,
    ) -> Result<RegisterInstancesResponse, Error> {
        let request =
            RegisterInstancesRequest { instances: vec![instance.0], if_index: Some(modify_index) };
        send!(self, CatalogClient::register_instances, request)
    }

    /// Deletes one instance.
    pub async fn deregister(&self, namespace: &str, id: &str) -> Result<u64, Error> {
        let request =
            DeleteInstanceRequest { namespace: namespace.into(), id: id.into(), if_index: None };
        Ok(send!(self, CatalogClient::delete_instance, request)?.index)
    }

    /// Deletes one instance if `modify_index` is its own. Otherwise it fails with
    /// [`Reason::Conflict`]. It needs cluster version 0.2.0.
    pub async fn deregister_if_index(
        &self,
        namespace: &str,
        id: &str,
        modify_index: u64,
    ) -> Result<u64, Error> {
        let if_index = Some(modify_index);
        let request =
            DeleteInstanceRequest { namespace: namespace.into(), id: id.into(), if_index };
        Ok(send!(self, CatalogClient::delete_instance, request)?.index)
    }

    /// Makes one instance critical until [`Client::end_instance_drain`], whatever its owner sends. It
    /// needs cluster version 0.2.0.
    pub async fn drain_instance(
        &self,
        namespace: &str,
        id: &str,
        reason: &str,
    ) -> Result<u64, Error> {
        self.set_instance_drain(namespace, id, Some(reason)).await
    }

    /// Returns a drained instance to service.
    pub async fn end_instance_drain(&self, namespace: &str, id: &str) -> Result<u64, Error> {
        self.set_instance_drain(namespace, id, None).await
    }

    async fn set_instance_drain(
        &self,
        namespace: &str,
        id: &str,
        reason: Option<&str>,
    ) -> Result<u64, Error> {
        let request = DrainInstanceRequest {
            namespace: namespace.into(),
            id: id.into(),
            service_name: String::new(),
            enable: reason.is_some(),
            reason: reason.unwrap_or_default().into(),
        };
        Ok(send!(self, CatalogClient::drain_instance, request)?.index)
    }

    /// Makes a namespace, or replaces its description and metadata.
    pub async fn put_namespace(&self, namespace: NamespaceSpec) -> Result<u64, Error> {
        Ok(send!(self, CatalogClient::put_namespace, namespace.0)?.index)
    }

    /// Deletes a namespace that holds no instance.
    pub async fn delete_namespace(&self, name: &str) -> Result<u64, Error> {
        let request = DeleteNamespaceRequest { name: name.into() };
        Ok(send!(self, CatalogClient::delete_namespace, request)?.index)
    }

    /// Registers a node, or changes one.
    ///
    /// ```no_run
    /// use muster_client::{NodeSpec, Registration};
    ///
    /// # async fn example(client: muster_client::Client) -> Result<(), muster_client::Error> {
    /// let node = client.register_node(NodeSpec::new("host-7")).await?;
    /// let owned = Registration::new("db", "db-7").node(&node.id).port(5432);
    /// client.with_token(&node.secret).register([owned]).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn register_node(
        &self,
        NodeSpec(mut request): NodeSpec,
    ) -> Result<NodeCredentials, Error> {
        // A secret that the server made would be lost with a lost answer. A node that presents
        // its secret and names its id keeps that secret.
        let keeps_its_secret = !request.id.is_empty() && self.token.is_some();
        if request.secret.is_empty() && !keeps_its_secret {
            request.secret = self.platform().random.uuid();
        }
        let RegisterNodeResponse { id, mut secret, index, heartbeat_ttl_ms, .. } =
            send!(self, CatalogClient::register_node, request)?;
        if secret.is_empty() {
            secret = self.token.as_deref().unwrap_or_default().to_owned();
        }
        Ok(NodeCredentials {
            id,
            secret,
            index,
            heartbeat_ttl: Duration::from_millis(heartbeat_ttl_ms),
        })
    }

    /// Keeps a node ready, or makes it ready again. The client must present the node's secret.
    /// `session` is the node's, or empty for any.
    pub async fn heartbeat(&self, id: &str, session: &str) -> Result<Heard, Error> {
        let request = HeartbeatRequest { id: id.into(), session: session.into() };
        let heard = self.call(request, |channel, request| async {
            CatalogClient::new(channel).heartbeat(request).await
        });
        let HeartbeatResponse { heartbeat_ttl_ms, index, .. } = heard.await?;
        Ok(Heard { heartbeat_ttl: Duration::from_millis(heartbeat_ttl_ms), index })
    }

    /// Makes a node's instances critical until [`Client::end_drain`].
    pub async fn drain_node(&self, id: &str, reason: &str) -> Result<u64, Error> {
        let request = DrainNodeRequest { id: id.into(), enable: true, reason: reason.into() };
        Ok(send!(self, CatalogClient::drain_node, request)?.index)
    }

    /// Returns a drained node to service.
    pub async fn end_drain(&self, id: &str) -> Result<u64, Error> {
        let request = DrainNodeRequest { id: id.into(), ..Default::default() };
        Ok(send!(self, CatalogClient::drain_node, request)?.index)
    }

    /// Deletes a node, its instances and its assignments.
    pub async fn delete_node(&self, id: &str) -> Result<u64, Error> {
        Ok(send!(self, CatalogClient::delete_node, DeleteNodeRequest { id: id.into() })?.index)
    }

    /// Gives a name its number, or returns the one that it has and revives it if it was retired.
    pub async fn ensure_identity(&self, claim: impl Into<Claim>) -> Result<Ensured, Error> {
        let response = send!(self, IdentitiesClient::ensure_identity, claim.into().0)?;
        Ok(Ensured { identity: present(response.identity)?, created: response.created })
    }

    /// Marks an identity as unused. Its number is never given to another name.
    pub async fn retire_identity(&self, name: &str) -> Result<u64, Error> {
        let request = RetireIdentityRequest { name: name.into() };
        Ok(send!(self, IdentitiesClient::retire_identity, request)?.index)
    }

    /// Deletes a pool that has never issued a number.
    pub async fn delete_pool(&self, name: &str) -> Result<u64, Error> {
        let request = DeletePoolRequest { name: name.into() };
        Ok(send!(self, IdentitiesClient::delete_pool, request)?.index)
    }

    /// Makes or grows a pool.
    pub async fn put_pool(&self, pool: PoolSpec) -> Result<Pool, Error> {
        present(send!(self, IdentitiesClient::put_pool, pool.0)?.pool)
    }
}

/// A default in place of a missing identity would be uid 0.
pub(crate) fn present<T>(field: Option<T>) -> Result<T, Error> {
    field.ok_or_else(|| Reason::OutcomeUnknown.because("the server's answer is incomplete"))
}
