use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::HttpConnector;
use tonic::transport::Uri;
use tower::ServiceExt;

use super::process::System;
#[cfg(feature = "server")]
use super::{datagrams::Datagrams, listener::SystemListener};
use crate::{Connection, Network};
#[cfg(feature = "server")]
use crate::{DatagramSocket, Listener};

impl Network for System {
    fn connect(&self, uri: Uri, timeout: Duration) -> BoxFuture<'static, io::Result<Connection>> {
        let mut connector = HttpConnector::new();
        connector.enforce_http(false);
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(timeout));
        Box::pin(async move {
            let stream = connector.oneshot(uri).await.map_err(io::Error::other)?;
            Ok(Box::new(stream.into_inner()) as Connection)
        })
    }

    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        Box::pin(async move { Ok(tokio::net::lookup_host(address).await?.collect()) })
    }

    #[cfg(feature = "server")]
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(async move { Ok(Box::new(SystemListener::bind(address).await?) as _) })
    }

    #[cfg(feature = "server")]
    fn bind_udp(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn DatagramSocket>>> {
        Box::pin(async move { Ok(Box::new(Datagrams::bind(address).await?) as _) })
    }

    #[cfg(feature = "server")]
    fn raise_socket_limit(&self) -> u64 {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }
}
