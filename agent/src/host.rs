//! What the node says about its machine.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};

use muster_client::{Error, Reason};
use muster_proto::check::{Check, Problems, check_address};
use muster_proto::v1::RegisterNodeRequest;
use muster_proto::{NODE_ADDRESS, message};

use crate::machine::SystemNames;
use crate::options::Options;

/// Keys and the architecture are spelt as in Nomad.
pub(crate) fn attributes(names: SystemNames, address: &str) -> BTreeMap<String, String> {
    let architecture = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let attributes = [
        ("unique.hostname", names.host),
        (NODE_ADDRESS, address.into()),
        ("os.name", OS.into()),
        ("kernel.name", names.kernel.to_lowercase()),
        ("kernel.version", names.release),
        ("cpu.arch", architecture.into()),
        ("muster.version", env!("CARGO_PKG_VERSION").into()),
    ];
    attributes
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| (key.into(), value))
        .collect()
}

/// Refuses at the start what the cluster would refuse for ever.
pub(crate) fn check_options(options: &Options) -> Result<(), Error> {
    let mut problems = Problems::default();
    let datacenter = options.datacenter.clone().unwrap_or_default();
    message!(RegisterNodeRequest { name: options.name.clone(), datacenter }).check(&mut problems);
    check_address("Address", options.address.as_deref().unwrap_or_default(), &mut problems);
    match problems.into_listed().first() {
        Some((field, cause)) => {
            Err(Reason::Invalid.because(format!("--{}: {cause}", field.to_lowercase())))
        }
        None => Ok(()),
    }
}
