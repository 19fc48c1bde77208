//! Builders for writes, so that a new field breaks no caller.

use std::ops::RangeInclusive;
use std::time::Duration;

use muster_proto::passwd::Gathered;
use muster_proto::v1::*;
use muster_proto::{Error, message};

/// Adds builder methods that each set one text field, or add one entry to a list or a map.
macro_rules! setters {
    ($($(#[$doc:meta])* $method:ident: $kind:ident $field:ident,)*) => {
        $(setters!(@$kind $(#[$doc])* $method $field);)*
    };
    (@text $(#[$doc:meta])* $method:ident $field:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $method(mut self, $method: impl Into<String>) -> Self {
            self.0.$field = $method.into();
            self
        }
    };
    (@item $(#[$doc:meta])* $method:ident $field:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $method(mut self, $method: impl Into<String>) -> Self {
            self.0.$field.push($method.into());
            self
        }
    };
    (@condition $(#[$doc:meta])* $method:ident $field:ident) => {
        /// Makes the write a conflict unless the record's `modify_index` is this. 0 means that
        /// there must be no such record.
        #[must_use]
        pub fn $method(mut self, modify_index: u64) -> Self {
            self.0.$field = Some(modify_index);
            self
        }
    };
    (@entry $(#[$doc:meta])* $method:ident $field:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $method(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
            self.0.$field.insert(key.into(), value.into());
            self
        }
    };
}

pub(crate) use setters;

/// Rounded up, since zero would mean for ever.
pub(crate) fn whole_ms(ttl: Duration) -> u64 {
    ttl.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// An instance to store. It replaces the one with the same namespace and id.
#[derive(Debug, Clone)]
pub struct Registration(pub(crate) Instance);

impl Registration {
    /// An instance of `service`, whose `id` is unique in its namespace.
    pub fn new(service: impl Into<String>, id: impl Into<String>) -> Self {
        Self(message!(Instance { service_name: service.into(), id: id.into() }))
    }

    setters! {
        /// `default` unless set. It must exist.
        namespace: text namespace,
        /// An IP address or a host name.
        address: text address,
        /// The id of the node that owns it. The client must present that node's secret.
        node: text node_id,
        /// The node's unless set.
        datacenter: text datacenter,
        /// Nomad's `JobID`.
        job: text job_id,
        /// Nomad's `AllocID`.
        allocation: text alloc_id,
        /// Why it must not be used; it is critical until it is stored again without one.
        failure: text failure,
        /// What is amiss, though it still serves. It needs cluster version 0.2.0.
        warning: text warning,
        /// Adds one entry of metadata.
        meta: entry meta,
    }

    /// 0 unless set.
    #[must_use]
    pub fn port(mut self, port: u16) -> Self {
        self.0.port = port.into();
        self
    }

    /// Its share of the traffic; 1 unless set.
    #[must_use]
    pub fn weight(mut self, weight: u16) -> Self {
        self.0.weight = Some(weight.into());
        self
    }

    /// It is deleted unless it is stored again within this time, from 1 s to 24 h. Not with a node.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.0.ttl_ms = whole_ms(ttl);
        self
    }

    /// If it is new, exactly these hold it, whatever their rules say; none lets it through. That
    /// needs the `initialize` capability.
    #[must_use]
    pub fn initializers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.initializers = Some(Initializers::of(names));
        self
    }

    /// Adds the state of one check. It needs cluster version 0.2.0.
    #[must_use]
    pub fn check(mut self, check: HealthCheck) -> Self {
        self.0.checks.push(check);
        self
    }

    /// Adds one tag.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.0.tags.push(tag.into());
        self
    }
}

/// To store again an instance that was read.
impl From<Instance> for Registration {
    fn from(instance: Instance) -> Self {
        Self(instance)
    }
}

/// A namespace to make or change.
#[derive(Debug, Clone)]
pub struct NamespaceSpec(pub(crate) PutNamespaceRequest);

impl NamespaceSpec {
    /// With no description.
    pub fn new(name: impl Into<String>) -> Self {
        Self(PutNamespaceRequest { name: name.into(), ..Default::default() })
    }

    setters! {
        /// What it is for.
        description: text description,
        /// Adds one entry of metadata.
        meta: entry meta,
    }
}

/// A node to register or change. It may hold a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct NodeSpec(pub(crate) RegisterNodeRequest);

impl NodeSpec {
    /// `name` is unique among nodes.
    pub fn new(name: impl Into<String>) -> Self {
        Self(RegisterNodeRequest { name: name.into(), ..Default::default() })
    }

    setters! {
        /// Generated unless set.
        id: text id,
        /// Generated unless set. To change a node, give the one that it has.
        secret: text secret,
        /// The leader's unless set.
        datacenter: text datacenter,
        /// Tells apart two holders of one secret: while the node is ready, another session is
        /// refused. With one, a node that is down stays so until its next heartbeat.
        session: text session,
        /// Adds one fact about the machine.
        attribute: entry attributes,
        /// Adds its name in another system.
        link: entry links,
        /// The account that runs the tools of a module that names none.
        tool_runner: text tool_runner,
    }

    /// Which form of declaration it reads. Below 5, and unless set, it is told of no identity.
    #[must_use]
    pub fn contract(mut self, contract: u32) -> Self {
        self.0.contract = contract;
        self
    }

    /// Adds an account of the host that may run tools.
    #[must_use]
    pub fn account(mut self, name: impl Into<String>, uid: u32) -> Self {
        self.0.accounts.insert(name.into(), uid);
        self
    }

    /// Adds the state of one check, which counts for each of its instances. It needs cluster version 0.2.0.
    #[must_use]
    pub fn check(mut self, check: HealthCheck) -> Self {
        self.0.checks.push(check);
        self
    }

    /// What came of its declaration.
    #[must_use]
    pub fn report(mut self, report: HostReport) -> Self {
        self.0.report = Some(report);
        self
    }
}

/// A request for an identity. A plain name converts into one.
#[derive(Debug, Clone)]
pub struct Claim(pub(crate) EnsureIdentityRequest);

impl Claim {
    /// For the number that `name` has, or else the lowest that is free.
    pub fn new(name: impl Into<String>) -> Self {
        Self(EnsureIdentityRequest { name: name.into(), ..Default::default() })
    }

    setters! {
        /// `default` unless set.
        pool: text pool,
    }

    /// Adopts exactly this number, for an account that already exists on disks.
    #[must_use]
    pub fn uid(mut self, uid: u32) -> Self {
        self.0.uid = Some(uid);
        self
    }

    /// Adopts the number even if it lies below where its pool was resumed after a restore.
    #[must_use]
    pub fn force(mut self) -> Self {
        self.0.force = true;
        self
    }
}

impl From<&str> for Claim {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Claim {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// A pool to make or to grow.
#[derive(Debug, Clone)]
pub struct PoolSpec(pub(crate) PutPoolRequest);

impl PoolSpec {
    /// The pool is to have exactly the ranges that follow, which must cover any that it has.
    pub fn new(name: impl Into<String>) -> Self {
        Self(PutPoolRequest { name: name.into(), ..Default::default() })
    }

    /// The pool exists, and is to gain the ranges that follow.
    pub fn extending(name: impl Into<String>) -> Self {
        Self(PutPoolRequest { extend: true, ..Self::new(name).0 })
    }

    /// Adds one range.
    #[must_use]
    pub fn range(mut self, numbers: RangeInclusive<u32>) -> Self {
        self.0.ranges.push(Range::new(*numbers.start(), *numbers.end()));
        self
    }

    /// What its accounts start with; `mesh-` unless set.
    #[must_use]
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.0.prefix = Some(prefix.into());
        self
    }
}

/// Accounts that exist on hosts, to adopt as identities.
#[derive(Debug, Clone)]
pub struct Import(pub(crate) ImportIdentitiesRequest);

impl Import {
    /// Reads passwd files, each given as its name, for messages, and its contents.
    pub fn from_passwd(
        files: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> Result<Self, Error> {
        let mut gathered = Gathered::default();
        for (name, bytes) in files {
            gathered.add(name.as_ref(), bytes.as_ref());
        }
        Ok(Self(ImportIdentitiesRequest { accounts: gathered.finish()?, ..Default::default() }))
    }

    /// Reports what would happen, and changes nothing.
    #[must_use]
    pub fn dry_run(mut self) -> Self {
        self.0.dry_run = true;
        self
    }

    /// As [`Claim::force`].
    #[must_use]
    pub fn force(mut self) -> Self {
        self.0.force = true;
        self
    }
}
