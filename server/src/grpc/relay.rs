//! Consul's API, as agents and other regions relay it.

use std::sync::Arc;

use muster_consul::{Reply, Request, is_worth_retrying};
use muster_proto::v1::{RelayRequest, RelayResponse, consul_server};

use super::handler::{Answer, answer};
use crate::consul::Consul;
use crate::protocol::Applied;

pub(super) struct Relay(pub(super) Arc<Consul>);

#[tonic::async_trait]
impl consul_server::Consul for Relay {
    async fn relay(&self, request: tonic::Request<RelayRequest>) -> Answer<RelayResponse> {
        let parsed = Request::parse(request.get_ref());
        let is_write = parsed.as_ref().is_ok_and(|parsed| parsed.route.is_write());
        let relaying = answer(request, async |call, sent| {
            match async { self.0.answer(call, sent, parsed?).await }.await {
                Err(error) if !is_worth_retrying(&error) => Ok(Reply::refusal(&error)),
                result => result,
            }
        });
        let mut response = relaying.await?;
        if is_write {
            response.extensions_mut().insert(Applied);
        }
        Ok(response)
    }
}
