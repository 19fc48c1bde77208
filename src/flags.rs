//! Flags that the commands for services, modules and events share.

#[derive(clap::Args)]
pub(crate) struct HealthFlag {
    /// With any, critical instances count too
    #[arg(long, default_value = "passing", value_parser = ["passing", "any"])]
    health: String,
}

impl HealthFlag {
    pub(crate) fn includes_critical(&self) -> bool {
        self.health == "any"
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
