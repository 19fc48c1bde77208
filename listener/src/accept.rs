//! The loop that accepts connections.

use std::sync::Arc;

use hyper_util::server::graceful::GracefulShutdown;
use muster_platform::Listener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::connection::{Service, refuse};
use super::slots::Slots;

const REFUSALS_AT_ONCE: usize = 32;
/// Each other server opens up to four connections. The files that a server keeps for itself cover these.
const RESERVED_FOR_SERVERS: usize = 56;

const TOO_MANY: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\n\
    X-Muster-Error: over_limit\r\nContent-Type: text/plain\r\nContent-Length: 36\r\n\r\n\
    this server has too many connections";

/// Returns once `stopping` has fired and every connection has finished its requests.
pub async fn serve(
    listener: Box<dyn Listener>,
    service: Service,
    max_connections: usize,
    stopping: CancellationToken,
) {
    let reserved = if service.protocol.is_grpc() { RESERVED_FOR_SERVERS } else { 0 };
    let mut slots = Slots::new(max_connections, reserved);
    let refusals = Arc::new(Semaphore::new(REFUSALS_AT_ONCE));
    let can_refuse_in_words = !service.protocol.is_grpc() && service.tls.is_none();
    let connections = GracefulShutdown::new();
    while let Some((stream, caller)) =
        stopping.run_until_cancelled(listener.next_connection()).await
    {
        if let Some(slot) = slots.take().await {
            // An HTTP caller has a timeout of its own, and is told when there is no room.
            if !service.protocol.is_grpc() {
                slot.trial.over.cancel();
            }
            tokio::spawn(service.clone().serve(stream, caller, connections.watcher(), slot));
        } else if can_refuse_in_words && let Ok(slot) = refusals.clone().try_acquire_owned() {
            tokio::spawn(async move {
                let _ = refuse(stream, TOO_MANY).await;
                drop(slot);
            });
        }
    }
    drop(listener);
    connections.shutdown().await;
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use futures::future::join_all;
    use muster_platform::{Network, System, Workers};
    use muster_proto::v1::CheckHealthRequest;
    use muster_proto::v1::cluster_client::ClusterClient;

    use super::*;
    use crate::{PeerRoutes, Protocol};

    #[tokio::test]
    async fn no_request_of_a_caller_runs_on_rafts_runtime_not_even_a_connections_first() {
        let socket = System.listen("127.0.0.1:0").await.unwrap();
        let address = socket.address();
        let name_the_thread = async || {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            tonic::Status::aborted(name).into_http::<axum::body::Body>()
        };
        let routes = Router::new().fallback(name_the_thread);
        let callers = System.start_runtime("callers").unwrap();
        let protocol = Protocol::Grpc(PeerRoutes { is_peer: |_| false, is_consensus: |_| false });
        let service = Service { protocol, handler: routes.into(), tls: None, callers };
        tokio::spawn(serve(socket, service, 16, CancellationToken::new()));
        let client = ClusterClient::connect(format!("http://{address}")).await.unwrap();
        let burst =
            (0..100).map(async |_| client.clone().check_health(CheckHealthRequest {}).await);
        for answer in join_all(burst).await {
            assert_eq!(answer.unwrap_err().message(), "callers");
        }
    }
}
