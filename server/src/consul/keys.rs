//! Keys, sessions and transactions.

use muster_consul::{
    KeyRead, KeyRoute, Reply, Request, SessionRefusal, key_operation, key_reply, operations_in,
    session_in, sessions_listing, transaction_reply,
};
use muster_fsm::{GetKey, GetSession, ListKeys, ListSessions};
use muster_proto::Error;
use muster_proto::v1::{
    CreateSessionRequest, DestroySessionRequest, ReadMeta, Reason, RelayResponse,
    RenewSessionRequest, TransactRequest,
};
use serde_json::json;

use super::Consul;
use crate::call::Call;

impl Consul {
    /// `agent` names the node whose agent was asked, and is empty if a server was.
    pub(super) async fn answer_keys(
        &self,
        call: Call,
        request: &Request,
        route: KeyRoute,
        agent: &str,
    ) -> Result<RelayResponse, Error> {
        let writes = &self.pipeline.writes;
        let is_pretty = request.has("pretty");
        match route {
            KeyRoute::Get(key) => self.read_keys(&call, request, key).await,
            KeyRoute::Put(_) | KeyRoute::Delete(_) => {
                let operations = vec![key_operation(&route, request)?];
                Ok(key_reply(&writes.write(call, TransactRequest { operations }).await?))
            }
            KeyRoute::Transact => {
                let operations = operations_in(&request.body)?;
                let response = writes.write(call, TransactRequest { operations }).await?;
                let meta =
                    ReadMeta { index: response.index, known_leader: true, last_contact_ms: 0 };
                Ok(RelayResponse { meta: Some(meta), ..transaction_reply(&response, is_pretty) })
            }
            KeyRoute::CreateSession => self.create_session(call, request, agent).await,
            KeyRoute::RenewSession(id) => {
                let renewed =
                    writes.write(call, RenewSessionRequest { id, key: String::new() }).await?;
                Ok(sessions_listing(renewed.session, is_pretty).reply)
            }
            KeyRoute::DestroySession(id) => {
                writes.write(call, DestroySessionRequest { id, skips_lock_delay: false }).await?;
                Ok(Reply::json(&true, false))
            }
            KeyRoute::Session(id) => {
                let render = move |found| sessions_listing(found, is_pretty);
                self.read(&call, request, GetSession { id }, render).await
            }
            KeyRoute::Sessions(node) => {
                let render = move |all| sessions_listing(all, is_pretty);
                self.read(&call, request, ListSessions { node }, render).await
            }
        }
    }

    async fn read_keys(
        &self,
        call: &Call,
        request: &Request,
        key: String,
    ) -> Result<RelayResponse, Error> {
        let read = KeyRead::new(&key, request)?;
        if read.is_of_prefix() {
            let query = ListKeys { prefix: key, omits_values: read.omits_values() };
            self.read(call, request, query, move |entries| read.listing(entries)).await
        } else {
            let render = move |entry| read.listing(Vec::from_iter(entry));
            self.read(call, request, GetKey { key }, render).await
        }
    }

    async fn create_session(
        &self,
        call: Call,
        request: &Request,
        agent: &str,
    ) -> Result<RelayResponse, Error> {
        let view = self.pipeline.cluster.view();
        let default_node =
            if agent.is_empty() { &self.pipeline.cluster.profile().name } else { agent };
        // An agent may share its name with the server on its host, and its node then counts.
        let is_server = |name: &str| {
            view.members.iter().any(|member| member.profile.name == name)
                && !self.pipeline.cluster.state().has_node_named(name)
                && name != agent
        };
        let session = match session_in(&request.body, default_node, is_server) {
            Ok(session) => Some(session),
            Err(SessionRefusal::Malformed(error)) => return Err(error),
            Err(SessionRefusal::Ttl(message)) => return Ok(Reply::text(500, message)),
        };
        match self.pipeline.writes.write(call, CreateSessionRequest { session }).await {
            Ok(made) => Ok(Reply::json(&json!({"ID": made.session.map(|own| own.id)}), false)),
            // Clients try again after a 500, by when the check may pass.
            Err(error) if error.reason() == Reason::Conflict => {
                Ok(Reply::text(500, error.message()))
            }
            Err(error) => Err(error),
        }
    }
}
