//! How each query is begun and narrowed.

use muster_proto::{message, v1};

use super::*;

impl Services {
    /// `*` means every namespace.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        Self(v1::ListServicesRequest { namespace: namespace.into(), ..Default::default() })
    }

    /// Only the services whose name starts with `prefix`.
    #[must_use]
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self(v1::ListServicesRequest { prefix: prefix.into(), ..self.0 })
    }
}

impl Service {
    /// In the namespace `default`.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetServiceRequest { name: name.into(), ..Default::default() })
    }

    /// `*` means every namespace.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self(v1::GetServiceRequest { namespace: namespace.into(), ..self.0 })
    }

    /// Only the instances that match an expression in Nomad's filter language.
    #[must_use]
    pub fn filter(self, filter: impl Into<String>) -> Self {
        Self(v1::GetServiceRequest { filter: filter.into(), ..self.0 })
    }

    /// Only the instances that have this tag, and any that were given before. It needs servers of 0.2.0.
    #[must_use]
    pub fn tagged(mut self, tag: impl Into<String>) -> Self {
        self.0.tags.push(tag.into());
        self
    }

    /// Only this datacenter's instances or, if none of those passes, all. It needs servers of 0.2.0.
    #[must_use]
    pub fn near(self, datacenter: impl Into<String>) -> Self {
        Self(v1::GetServiceRequest { near: datacenter.into(), ..self.0 })
    }

    /// At most this many; 0 means all.
    #[must_use]
    pub fn per_page(self, instances: u32) -> Self {
        Self(v1::GetServiceRequest { per_page: instances.try_into().unwrap_or(i32::MAX), ..self.0 })
    }

    /// The page that [`Page::next_token`] names.
    #[must_use]
    pub fn starting_at(self, token: impl Into<String>) -> Self {
        Self(v1::GetServiceRequest { next_token: token.into(), ..self.0 })
    }

    /// From the highest id down.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self(v1::GetServiceRequest { reverse: true, ..self.0 })
    }

    /// `count` of the page's instances: the same ones for the same key, while they exist.
    #[must_use]
    pub fn choose(self, count: usize, key: &str) -> Self {
        Self(v1::GetServiceRequest { choose: format!("{count}|{key}"), ..self.0 })
    }
}

impl From<v1::ResolveNameRequest> for Resolution {
    fn from(request: v1::ResolveNameRequest) -> Self {
        Self(request)
    }
}

impl Nodes {
    /// Only the nodes that match an expression in Nomad's filter language. It needs servers of 0.2.0.
    #[must_use]
    pub fn filter(self, filter: impl Into<String>) -> Self {
        Self(v1::ListNodesRequest { filter: filter.into(), ..self.0 })
    }
}

impl Instances {
    /// `*` means every namespace.
    pub fn in_namespace(namespace: impl Into<String>) -> Self {
        Self(v1::ListInstancesRequest { namespace: namespace.into(), ..Default::default() })
    }

    /// Only those that the node with this id owns.
    #[must_use]
    pub fn of_node(self, id: impl Into<String>) -> Self {
        Self(v1::ListInstancesRequest { node_id: id.into(), ..self.0 })
    }

    /// Only those that have this tag, and any that were given before.
    #[must_use]
    pub fn tagged(mut self, tag: impl Into<String>) -> Self {
        self.0.tags.push(tag.into());
        self
    }
}

macro_rules! passing_by_default {
    ($($name:ident),*) => {$(
        impl $name {
            /// Counts the critical instances too, which are otherwise left out.
            #[must_use]
            pub fn including_critical(mut self) -> Self {
                self.0.include_critical = true;
                self
            }
        }
    )*};
}

passing_by_default!(Services, Service, Instances);

macro_rules! released_by_default {
    ($($name:ident),*) => {$(
        impl $name {
            /// Counts what initializers hold too, which is otherwise left out.
            #[must_use]
            pub fn including_uninitialized(mut self) -> Self {
                self.0.include_uninitialized = true;
                self
            }
        }
    )*};
}

released_by_default!(Services, Service, Instances, Modules, Module);

impl Initializer {
    /// The one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetInitializerRequest { name: name.into(), options: None })
    }
}

impl Held {
    /// Only those whose turn with this initializer has come, longest waiting first.
    #[must_use]
    pub fn awaiting(self, initializer: impl Into<String>) -> Self {
        Self(v1::ListHeldRequest { initializer: initializer.into(), ..self.0 })
    }

    /// At most this many; 0 means all.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self(v1::ListHeldRequest { limit, ..self.0 })
    }
}

impl Namespace {
    /// The one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetNamespaceRequest { name: name.into(), options: None })
    }
}

impl Node {
    /// The one with this id.
    pub fn with_id(id: impl Into<String>) -> Self {
        Self(v1::GetNodeRequest { id: id.into(), options: None })
    }
}

impl Identity {
    /// The one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetIdentityRequest { name: name.into(), options: None })
    }
}

impl Accounts {
    /// As lines of passwd, group or sysusers.d.
    pub fn in_format(format: v1::AccountFormat) -> Self {
        Self(v1::ExportIdentitiesRequest { format: format.into(), ..Default::default() })
    }

    /// With the retired ones too, whose numbers stay spent.
    #[must_use]
    pub fn including_retired(self) -> Self {
        Self(v1::ExportIdentitiesRequest { include_retired: true, ..self.0 })
    }
}

impl Module {
    /// The newest revision of the one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetModuleRequest { name: name.into(), ..Default::default() })
    }

    /// This revision; 0 means the newest.
    #[must_use]
    pub fn revision(self, revision: u64) -> Self {
        Self(v1::GetModuleRequest { revision, ..self.0 })
    }
}

impl Assignments {
    /// Only those of the node with this id.
    #[must_use]
    pub fn of_node(self, id: impl Into<String>) -> Self {
        Self(v1::ListAssignmentsRequest { node_id: id.into(), ..self.0 })
    }

    /// Only those of the module of this name.
    #[must_use]
    pub fn of_module(self, name: impl Into<String>) -> Self {
        Self(v1::ListAssignmentsRequest { module: name.into(), ..self.0 })
    }
}

impl Declaration {
    /// That of the node with this id.
    pub fn of_node(id: impl Into<String>) -> Self {
        Self(v1::GetDeclarationRequest { node_id: id.into(), options: None })
    }
}

impl Folders {
    /// Only those of the node with this id.
    #[must_use]
    pub fn of_node(self, id: impl Into<String>) -> Self {
        Self(v1::ListFoldersRequest { node_id: id.into(), ..self.0 })
    }
}

impl Token {
    /// The one that the client presents.
    pub fn own() -> Self {
        Self(Default::default())
    }

    /// The one with this accessor.
    pub fn with_accessor(accessor_id: impl Into<String>) -> Self {
        Self(v1::GetTokenRequest { accessor_id: accessor_id.into(), options: None })
    }
}

impl Policy {
    /// The one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetPolicyRequest { name: name.into(), options: None })
    }
}

impl Role {
    /// The one of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self(v1::GetRoleRequest {
            role: Some(message!(v1::RoleLink { name: name.into() })),
            options: None,
        })
    }

    /// The one with this id.
    pub fn with_id(id: impl Into<String>) -> Self {
        Self(v1::GetRoleRequest {
            role: Some(message!(v1::RoleLink { id: id.into() })),
            options: None,
        })
    }
}

impl Explanation {
    /// For the caller. `action` is such as `service:write`, and `name` is the service's or the
    /// identity's, or else empty.
    pub fn of(action: impl Into<String>, name: impl Into<String>) -> Self {
        Self(v1::ExplainAccessRequest {
            action: action.into(),
            name: name.into(),
            ..Default::default()
        })
    }

    /// The service's; `default` unless set.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self(v1::ExplainAccessRequest { namespace: namespace.into(), ..self.0 })
    }

    /// For the token with this accessor.
    #[must_use]
    pub fn for_token(self, accessor_id: impl Into<String>) -> Self {
        Self(v1::ExplainAccessRequest { accessor_id: accessor_id.into(), ..self.0 })
    }
}

macro_rules! listed_whole {
    ($($name:ident),*) => {$(
        impl $name {
            /// All of them.
            pub fn all() -> Self {
                Self(Default::default())
            }
        }
    )*};
}

listed_whole!(
    Namespaces,
    Nodes,
    Identities,
    Pools,
    Modules,
    Assignments,
    Folders,
    Initializers,
    Held,
    Tokens,
    Policies,
    Roles
);

impl Key {
    /// By its whole name.
    pub fn named(key: impl Into<String>) -> Self {
        Self(v1::GetKeyRequest { key: key.into(), options: None })
    }
}

impl Keys {
    /// An empty prefix gives all that the caller may read.
    pub fn starting_with(prefix: impl Into<String>) -> Self {
        Self(v1::ListKeysRequest { prefix: prefix.into(), ..Default::default() })
    }

    /// Each value is left empty.
    #[must_use]
    pub fn without_values(self) -> Self {
        Self(v1::ListKeysRequest { omits_values: true, ..self.0 })
    }
}

impl Session {
    /// By the id that its creation gave.
    pub fn with_id(id: impl Into<String>) -> Self {
        Self(v1::GetSessionRequest { id: id.into(), options: None })
    }
}

impl Sessions {
    /// All that the caller may read.
    pub fn all() -> Self {
        Self(v1::ListSessionsRequest::default())
    }

    /// Only those of the node with this name.
    #[must_use]
    pub fn of_node(self, name: impl Into<String>) -> Self {
        Self(v1::ListSessionsRequest { node: name.into(), ..self.0 })
    }
}
