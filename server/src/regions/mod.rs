//! The way to other regions. Transport only: what is said to them is the pipeline's business.

mod forwarding;
mod link;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_tls::Tls;

pub(crate) use forwarding::{HTTP_PREFIX, VIA, forward};
pub(crate) use link::{Link, Reached, error_of};
pub(crate) use service::routes;

use crate::Config;

#[allow(unreachable_pub)]
pub(crate) mod wire {
    include!(concat!(env!("OUT_DIR"), "/muster.region.v1.rs"));
}

pub(crate) struct Regions {
    /// For callers' requests, by name.
    pub(crate) others: BTreeMap<String, Link>,
    /// Set in a secondary. Its connections are its own, so no slow caller holds up replication.
    pub(crate) primary: Option<Arc<Link>>,
}

impl Regions {
    /// The connections run on the current runtime.
    pub(crate) fn new(config: &Config, tls: Option<&Tls>) -> Result<Self, String> {
        let link = |name: &String| {
            let addresses = config.region_addrs.get(name).ok_or_else(|| {
                format!("--primary-region {name} needs the addresses of its servers, as --region-addr {name}=HOST:PORT")
            })?;
            Link::new(&config.name, name, addresses, tls)
        };
        let others = config.region_addrs.keys().map(|name| Ok((name.clone(), link(name)?)));
        let primary = config.primary_region.as_ref().map(link).transpose()?.map(Arc::new);
        Ok(Self { others: others.collect::<Result<_, String>>()?, primary })
    }
}
