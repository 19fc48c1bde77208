//! Consul's API by way of the rpc port, for agents. This is no part of the stable API.

use muster_proto::v1::consul_client::ConsulClient;
use muster_proto::v1::{RelayRequest, RelayResponse};
use tonic::Request;
use tonic::transport::Channel;

use crate::query::ANSWER_BYTES;
use crate::{Client, Error};

#[doc(hidden)]
pub enum Relayed {
    Read,
    /// It may take minutes, during which pings notice a server that is gone.
    BlockingRead,
    /// Its attempts share a request id.
    Write,
}

impl Client {
    #[doc(hidden)]
    pub async fn relay(
        &self,
        request: RelayRequest,
        kind: Relayed,
    ) -> Result<RelayResponse, Error> {
        let send = |channel: Channel, request: Request<RelayRequest>| async {
            ConsulClient::new(channel).max_decoding_message_size(ANSWER_BYTES).relay(request).await
        };
        match kind {
            Relayed::Read => self.call(request, send).await,
            Relayed::BlockingRead => self.for_long_calls().call(request, send).await,
            Relayed::Write => self.write(request, send).await,
        }
    }
}
