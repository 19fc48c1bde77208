//! Keys and sessions. All of this needs cluster version 0.2.0. [`Client::lock`] is the simple way to lock.

use std::time::Duration;

use muster_proto::v1::keys_client::KeysClient;
use muster_proto::v1::*;
use muster_proto::{NODE_ALIVE_CHECK, message};

use crate::requests::whole_ms;
use crate::writes::send;
use crate::{Client, Error};

const DEFAULT_LOCK_DELAY: Duration = Duration::from_secs(15);

/// A session to make.
#[derive(Debug, Clone)]
pub struct SessionSpec(pub(crate) Session);

impl SessionSpec {
    /// `name` is for people. Unless more is set, it has a lock delay of 15 s, and lasts until it is destroyed.
    pub fn new(name: impl Into<String>) -> Self {
        Self(message!(Session { name: name.into(), lock_delay_ms: whole_ms(DEFAULT_LOCK_DELAY) }))
    }

    /// It ends unless [`Client::renew_session`] is called within this time: 1 s to 24 h.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.0.ttl_ms = whole_ms(ttl);
        self
    }

    /// For this long after its end, nobody is granted the locks that it held. It is at most 60 s.
    #[must_use]
    pub fn lock_delay(mut self, delay: Duration) -> Self {
        self.0.lock_delay_ms = whole_ms(delay);
        self
    }

    /// It ends when the node with this name goes down or is deleted.
    #[must_use]
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.0.node = name.into();
        self.check(NODE_ALIVE_CHECK)
    }

    /// It ends when this check of its node, or of one of that node's instances, turns critical or is removed.
    #[must_use]
    pub fn check(mut self, id: impl Into<String>) -> Self {
        self.0.checks.push(id.into());
        self
    }

    /// Its end deletes the keys that it holds, and does not only release them.
    #[must_use]
    pub fn deleting_keys(mut self) -> Self {
        self.0.deletes_keys = true;
        self
    }
}

impl Client {
    /// Stores a value of up to 512 KiB, and returns the key's `modify_index`.
    pub async fn put_key(&self, key: &str, value: impl Into<Vec<u8>>) -> Result<u64, Error> {
        self.store(KeyOperation::new(KeyVerb::Set, key).with_value(value)).await
    }

    /// As [`Client::put_key`], if `modify_index` is the key's, or is 0 and there is no such key.
    /// Otherwise it fails with [`Reason::Conflict`].
    pub async fn put_key_if(
        &self,
        key: &str,
        value: impl Into<Vec<u8>>,
        modify_index: u64,
    ) -> Result<u64, Error> {
        self.store(KeyOperation::new(KeyVerb::Cas, key).with_value(value).with_index(modify_index))
            .await
    }

    async fn store(&self, operation: KeyOperation) -> Result<u64, Error> {
        let response = self.transact([operation]).await?;
        Ok(response.results.first().map_or(response.index, |entry| entry.modify_index))
    }

    /// It succeeds too if there is no such key.
    pub async fn delete_key(&self, key: &str) -> Result<u64, Error> {
        Ok(self.transact([KeyOperation::new(KeyVerb::Delete, key)]).await?.index)
    }

    /// Deletes every key that starts with `prefix`.
    pub async fn delete_keys(&self, prefix: &str) -> Result<u64, Error> {
        Ok(self.transact([KeyOperation::new(KeyVerb::DeleteTree, prefix)]).await?.index)
    }

    /// Performs up to 128 operations at one index, or none. If one fails, so does the call, with
    /// [`Reason::Conflict`] and a line for each failure.
    ///
    /// ```no_run
    /// use muster_client::{KeyOperation, KeyVerb};
    ///
    /// # async fn example(client: muster_client::Client, session: &str) -> Result<(), muster_client::Error> {
    /// client.transact([
    ///     KeyOperation::new(KeyVerb::CheckSession, "shop/leader").with_session(session),
    ///     KeyOperation::new(KeyVerb::Set, "shop/primary").with_value("10.0.0.7"),
    /// ]).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn transact(
        &self,
        operations: impl IntoIterator<Item = KeyOperation>,
    ) -> Result<TransactResponse, Error> {
        let request = TransactRequest { operations: operations.into_iter().collect() };
        let response = send!(self, KeysClient::transact, request)?;
        if response.failures.is_empty() {
            return Ok(response);
        }
        let lines: Vec<_> = response.failures.iter().map(ToString::to_string).collect();
        Err(Reason::Conflict.because(lines.join("\n")))
    }

    /// It fails with [`Reason::Conflict`] if its node is missing, or one of its checks is critical.
    pub async fn create_session(
        &self,
        SessionSpec(session): SessionSpec,
    ) -> Result<Session, Error> {
        let request = CreateSessionRequest { session: Some(session) };
        Ok(send!(self, KeysClient::create_session, request)?.session.unwrap_or_default())
    }

    /// Starts a session's TTL afresh. It fails with [`Reason::NotFound`] once the session has ended.
    pub async fn renew_session(&self, id: &str) -> Result<Session, Error> {
        Ok(self.renew_claim(id, "").await?.session.unwrap_or_default())
    }

    pub(crate) async fn renew_claim(&self, id: &str, key: &str) -> Result<SessionResponse, Error> {
        let request = RenewSessionRequest { id: id.into(), key: key.into() };
        self.call(request, |channel, request| async {
            KeysClient::new(channel).renew_session(request).await
        })
        .await
    }

    /// Ends a session, if it exists. Its locks are free after its lock delay.
    pub async fn destroy_session(&self, id: &str) -> Result<u64, Error> {
        self.end_session(id, false).await
    }

    pub(crate) async fn end_session(&self, id: &str, skips_lock_delay: bool) -> Result<u64, Error> {
        let request = DestroySessionRequest { id: id.into(), skips_lock_delay };
        Ok(send!(self, KeysClient::destroy_session, request)?.index)
    }
}
