//! The words of policies, and what each grants. Those of Nomad 1.11 that muster has no use for
//! are listed too, so that they can be told from misspellings.

use super::Verb::{self, *};
use crate::log::rule::Kind;

/// A kind of block.
pub(super) struct Block {
    pub(super) key: &'static str,
    /// `None` if it is about something that muster lacks.
    pub(super) kind: Option<Kind>,
    pub(super) is_named: bool,
    pub(super) policies: &'static [Word],
    pub(super) capabilities: &'static [Word],
    pub(super) blocks: &'static [Block],
}

/// Words, with spaces between them, and what each of them grants.
pub(super) type Word = (&'static str, &'static [Verb]);

pub(super) const DENY: &str = "deny";

const PLAIN: Block = Block {
    key: "",
    kind: None,
    is_named: false,
    policies: &[("read", &[Read]), ("write", &[Read, Write, Delete]), ("scale", &[])],
    capabilities: &[],
    blocks: &[],
};

const fn by_name(key: &'static str, kind: Kind) -> Block {
    let policies: &[Word] = &[("read", &[Read]), ("write", &[Read, Write, Delete])];
    Block { key, kind: Some(kind), is_named: true, policies, ..PLAIN }
}

/// No policy implies it, or whoever may create an object could also release it.
const INITIALIZE: Word = ("initialize", &[Read, Initialize]);

const fn holdable(key: &'static str, kind: Kind) -> Block {
    Block { capabilities: &[INITIALIZE], ..by_name(key, kind) }
}

/// Consul's `list` is `read` here, which lists too.
const fn of_keys(key: &'static str) -> Block {
    let policies: &[Word] = &[("read list", &[Read]), ("write", &[Read, Write, Delete])];
    Block { policies, ..by_name(key, Kind::Key) }
}

const NAMESPACE: Block = Block {
    key: "namespace",
    kind: Some(Kind::Namespace),
    is_named: true,
    policies: &[("read", &[Read]), ("write", &[Read, Write, Delete]), ("scale", &[Read])],
    capabilities: &[
        ("read-job", &[Read]),
        ("submit-job", &[Write, Delete]),
        ("delete-service-registration", &[Delete]),
        INITIALIZE,
        (
            "list-jobs parse-job dispatch-job register-job revert-job deregister-job purge-job \
             evaluate-job plan-job tag-job-version stable-job force-periodic-job scale-job \
             read-job-scaling list-scaling-policies read-scaling-policy submit-recommendation \
             read-logs read-fs alloc-exec alloc-node-exec alloc-lifecycle gc-allocation \
             pause-allocation fail-deployment pause-deployment promote-deployment \
             unblock-deployment cancel-deployment set-alloc-health-deployment sentinel-override \
             csi-register-plugin csi-write-volume csi-read-volume csi-list-volume csi-mount-volume \
             host-volume-create host-volume-register host-volume-read host-volume-write \
             host-volume-delete",
            &[See],
        ),
    ],
    blocks: &[
        holdable("service", Kind::Service),
        holdable("service_prefix", Kind::Service),
        VARIABLES,
    ],
};

const VARIABLES: Block = Block {
    key: "variables",
    policies: &[],
    blocks: &[Block {
        key: "path",
        is_named: true,
        policies: &[],
        capabilities: &[("read write list destroy", &[])],
        ..PLAIN
    }],
    ..PLAIN
};

/// A whole policy.
pub(super) const POLICY: Block = Block {
    key: "a policy",
    policies: &[],
    blocks: &[
        NAMESPACE,
        holdable("service", Kind::Service),
        holdable("service_prefix", Kind::Service),
        by_name("identity", Kind::Identity),
        by_name("identity_prefix", Kind::Identity),
        holdable("module", Kind::Module),
        holdable("module_prefix", Kind::Module),
        of_keys("key"),
        of_keys("key_prefix"),
        by_name("session", Kind::Session),
        by_name("session_prefix", Kind::Session),
        Block {
            key: "node",
            kind: Some(Kind::Node),
            policies: &[("read", &[Read]), ("write", &[Read, Write, Register]), ("scale", &[])],
            capabilities: &[("register", &[Register])],
            ..PLAIN
        },
        Block { key: "agent", kind: Some(Kind::Agent), ..PLAIN },
        Block {
            key: "operator",
            kind: Some(Kind::Operator),
            policies: &[("read", &[Read]), ("write", &[Read, Write, Save]), ("scale", &[])],
            capabilities: &[
                ("snapshot-save", &[Save]),
                ("license-read keyring-rotate keyring-read keyring-delete", &[]),
            ],
            ..PLAIN
        },
        Block { key: "quota", ..PLAIN },
        Block { key: "plugin", policies: &[("read write list", &[])], ..PLAIN },
        Block {
            key: "sentinel",
            capabilities: &[("sentinel-read sentinel-submit sentinel-delete", &[])],
            ..PLAIN
        },
        Block {
            key: "node_pool",
            is_named: true,
            capabilities: &[("read write delete", &[])],
            ..PLAIN
        },
        Block {
            key: "host_volume",
            is_named: true,
            capabilities: &[("mount-readonly mount-readwrite", &[])],
            ..PLAIN
        },
    ],
    ..PLAIN
};
