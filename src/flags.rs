//! Flags that the commands for services, modules and events share.

use muster_client::{Health, Instance};

#[derive(clap::Args)]
pub(crate) struct HealthFlag {
    /// Which instances count
    #[arg(long, default_value = "passing", value_parser = ["passing", "critical", "any"])]
    health: String,
}

impl HealthFlag {
    pub(crate) fn includes_critical(&self) -> bool {
        self.health != "passing"
    }

    pub(crate) fn is_only_critical(&self) -> bool {
        self.health == "critical"
    }

    /// The servers can add critical instances to an answer, but not leave the passing ones out.
    pub(crate) fn keeps(&self, instance: &Instance) -> bool {
        !self.is_only_critical() || instance.status() == Health::Critical
    }

    pub(crate) fn widen<Q>(&self, query: Q, including_critical: impl FnOnce(Q) -> Q) -> Q {
        if self.includes_critical() { including_critical(query) } else { query }
    }
}

#[derive(clap::Args)]
pub(crate) struct HeldFlag {
    /// Count what initializers hold too
    #[arg(long)]
    include_uninitialized: bool,
}

impl HeldFlag {
    pub(crate) fn widen<Q>(&self, query: Q, including_uninitialized: impl FnOnce(Q) -> Q) -> Q {
        if self.include_uninitialized { including_uninitialized(query) } else { query }
    }
}

/// For a write that may create an object.
#[derive(clap::Args)]
pub(crate) struct OwnList {
    /// If it is new, exactly these hold it; with '', none does. Needs the initialize capability
    #[arg(long, value_name = "NAMES")]
    initializers: Option<String>,
}

impl OwnList {
    pub(crate) fn add_to<S>(&self, spec: S, initializers: impl Fn(S, Vec<String>) -> S) -> S {
        let names = |text: &String| {
            text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
        };
        self.initializers.iter().map(names).fold(spec, initializers)
    }
}
