//! DNS on the host, from a cache that follows the cluster.

mod cache;
mod entry;

use std::convert::Infallible;
use std::sync::Arc;

use muster_client::{Error, Reason};
use muster_dns::{Responder, Sockets};
use muster_platform::Platform;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Standing;
use crate::options::{DnsOptions, Options};
use cache::Cache;
use entry::Upstream;

const TCP_CONNECTIONS: usize = 64;

/// Listens, and answers until the returned task is dropped.
pub(crate) async fn start(
    options: &Options,
    dns: &DnsOptions,
    platform: Platform,
    standing: watch::Receiver<Standing>,
) -> Result<AbortOnDropHandle<Infallible>, Error> {
    dns.token()?;
    let sockets = Sockets::bind(&*platform.network, &dns.address).await.map_err(|cause| {
        crate::error::local_failure(format!(
            "cannot listen on {} (--dns-addr): {cause}",
            dns.address
        ))
    })?;
    let bound = sockets.address();
    if !bound.ip().to_canonical().is_loopback() && dns.token_file.is_none() && !options.insecure {
        return Err(Reason::Invalid.because(format!(
            "--dns-addr {bound} is beyond loopback, and would show every service to whoever reaches it\n\
             pass --dns-token-file with a token that may read what they may, or pass --insecure"
        )));
    }
    tracing::info!(address = %bound, "serving DNS");
    let random = platform.random.clone();
    let cache = Arc::new(Cache::new(Upstream::new(dns.clone(), platform, standing)));
    let responder = Responder::new(dns.settings.clone(), cache.clone(), random);
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            never = muster_dns::serve(sockets, responder, TCP_CONNECTIONS) => never,
            never = cache.keep_sweeping() => never,
        }
    })))
}
