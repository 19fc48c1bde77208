//! What the generated messages lack: constructors, and their names for people.

use crate::v1;

impl v1::Range {
    pub fn new(low: u32, high: u32) -> Self {
        Self { low, high }
    }

    pub fn contains(&self, number: u32) -> bool {
        (self.low..=self.high).contains(&number)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.low <= other.high && other.low <= self.high
    }
}

impl std::fmt::Display for v1::Range {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.low, self.high)
    }
}

impl v1::Pool {
    /// How many numbers its ranges hold.
    pub fn size(&self) -> u32 {
        let sizes = self.ranges.iter().map(|r| r.high.saturating_sub(r.low).saturating_add(1));
        sizes.fold(0, u32::saturating_add)
    }

    /// Its ranges as people write them: `50000-59999, 70000-79999`.
    pub fn ranges_text(&self) -> String {
        self.ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl v1::Server {
    /// Whether it answers, has a leader and keeps up. Release 0.1.0 tells only whether it answers.
    pub fn is_healthy(&self) -> bool {
        self.lag.is_some() && self.problem.is_empty()
    }
}

impl v1::ServiceIdentity {
    /// For `service` in the namespace `default`, in every region.
    pub fn new(service: impl Into<String>) -> Self {
        Self { service_name: service.into(), ..Self::default() }
    }

    /// For the service of that name in this namespace.
    #[must_use]
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// Limits it to the regions that are added.
    #[must_use]
    pub fn in_region(mut self, region: impl Into<String>) -> Self {
        self.regions.push(region.into());
        self
    }
}

impl v1::Health {
    /// As the HTTP API and filters spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Passing => "passing",
            Self::Critical => "critical",
        }
    }
}

impl v1::CheckStatus {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Critical => "critical",
            Self::Warning => "warning",
            Self::Passing => "passing",
        }
    }
}

impl v1::Instance {
    /// Its status in three grades. An instance with a warning has [`v1::Health::Passing`] too.
    pub fn grade(&self) -> v1::CheckStatus {
        let has_warning =
            !self.warning.is_empty() || self.has_check_that_is(v1::CheckStatus::Warning);
        match self.status() {
            v1::Health::Critical => v1::CheckStatus::Critical,
            v1::Health::Passing if has_warning => v1::CheckStatus::Warning,
            v1::Health::Passing => v1::CheckStatus::Passing,
        }
    }

    /// The id under which Consul's API shows it.
    pub fn consul_id(&self) -> &str {
        self.consul.as_ref().map_or(&self.id, |consul| &consul.service_id)
    }

    /// Whether one of its checks has this status.
    pub fn has_check_that_is(&self, status: v1::CheckStatus) -> bool {
        self.checks.iter().any(|check| check.status() == status)
    }
}

impl v1::ConsulFields {
    /// The id of an instance that was registered through Consul's API, whose ids are unique only on a node.
    #[doc(hidden)]
    pub fn instance_id(service_id: &str, node_id: &str) -> String {
        format!("{service_id}@{node_id}")
    }
}

impl v1::Node {
    /// Only what Consul's API shows of it beside its instances.
    #[doc(hidden)]
    pub fn shown_in_consul(&self) -> Self {
        let is_shown = |key: &str| key == crate::NODE_ADDRESS || key.starts_with(crate::NODE_META);
        let attributes = self.attributes.iter().filter(|(key, _)| is_shown(key));
        Self {
            id: self.id.clone(),
            name: self.name.clone(),
            datacenter: self.datacenter.clone(),
            attributes: attributes.map(|(key, value)| (key.clone(), value.clone())).collect(),
            status: self.status,
            drained: self.drained,
            drain_reason: self.drain_reason.clone(),
            checks: self.checks.clone(),
            is_external: self.is_external,
            // Its own `modify_index` also moves with what is not shown.
            create_index: self.create_index,
            modify_index: self.create_index,
            ..Self::default()
        }
    }
}

impl v1::HealthCheck {
    /// A check that is named after its id.
    pub fn new(id: impl Into<String>, status: v1::CheckStatus, output: impl Into<String>) -> Self {
        let id = id.into();
        let name = id.clone();
        Self { id, name, status: status.into(), output: output.into(), ..Self::default() }
    }
}

impl v1::NodeStatus {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Down => "down",
        }
    }
}

impl v1::FolderState {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Asked => "asked",
            Self::Taken => "taken",
            Self::Declined => "declined",
        }
    }
}

impl v1::ModuleState {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::HeldUp => "held-up",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Unhealthy => "unhealthy",
            Self::CrashLooping => "crash-looping",
            Self::Stopped => "stopped",
        }
    }
}

impl v1::ModuleStatus {
    /// `revision` is the one that the host has last started, or 0.
    pub fn new(state: v1::ModuleState, reason: impl Into<String>, revision: u64) -> Self {
        Self { state: state.into(), reason: reason.into(), revision }
    }
}

impl v1::HostReport {
    /// `failed`, `pending` while an agent without `--apply` has changes to make, or `applied`.
    pub fn state(&self) -> &'static str {
        match (self.problems.is_empty(), self.changes.is_empty()) {
            (false, _) => "failed",
            (true, false) => "pending",
            (true, true) => "applied",
        }
    }
}

impl v1::ObjectKind {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Module => "module",
        }
    }
}

impl v1::OnTimeout {
    /// As the HTTP API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Ignore => "ignore",
        }
    }
}

impl v1::InitializerRule {
    /// One that matches everything, until it is narrowed.
    pub fn any() -> Self {
        Self::default()
    }

    /// Limits it to the kinds that are added.
    #[must_use]
    pub fn kind(mut self, kind: v1::ObjectKind) -> Self {
        self.push_kinds(kind);
        self
    }

    /// Limits it to the namespaces that are added. `*` stands for any text.
    #[must_use]
    pub fn namespace(mut self, pattern: impl Into<String>) -> Self {
        self.namespaces.push(pattern.into());
        self
    }

    /// Limits it to the services and modules that are added. `*` stands for any text.
    #[must_use]
    pub fn name(mut self, pattern: impl Into<String>) -> Self {
        self.names.push(pattern.into());
        self
    }
}

impl v1::Initializers {
    /// A list of one's own, for an object that is being created.
    pub fn of(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { pending: names.into_iter().map(Into::into).collect(), failure: String::new() }
    }
}

/// Completes "the object …".
impl std::fmt::Display for v1::Initializers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.pending.first().filter(|_| !self.failure.is_empty()) {
            Some(first) => write!(f, "is held, as initializer {first} failed: {}", self.failure),
            None => write!(f, "is held, and waits for {}", self.pending.join(", ")),
        }
    }
}
