//! The refusals and differences that no other test meets: full tables, malformed commands and clashes.

use muster_fsm::log::record::Content;
use muster_fsm::log::*;
use muster_fsm::{Effects, Origin, State};
use muster_proto::v1::*;
use muster_proto::{FIRST_VERSION, limits, message};
use prost::Message;

use crate::{apply, command, snapshot};

/// A state whose writes reach `apply` unchecked. A token's name is its secret and its accessor too.
#[derive(Default)]
struct Cluster {
    state: State,
    origin: Origin<'static>,
}

impl Cluster {
    fn with_admin() -> Self {
        let mut cluster = Self::default();
        cluster.origin.auth_context = Some(AuthContext { unix_ms: 1000, ..AuthContext::default() });
        cluster.prepare(BootstrapRequest::default(), "admin");
        cluster.origin.credential = "admin";
        cluster
    }

    fn with_node() -> Self {
        let mut cluster = Self::default();
        cluster.prepare(RegisterNodeRequest { name: "n".into(), ..Default::default() }, "n");
        cluster
    }

    /// Applies a write that must succeed, out of the recorder's sight.
    fn prepare(&mut self, write: impl Into<Write>, random: &str) {
        let command = write.into().into_command(&self.origin, || random.into()).0;
        let outcome = self.state.apply(command, &FIRST_VERSION, &mut Effects::default()).unwrap();
        assert_eq!(Outcome::decode(&outcome[..]).unwrap().refusal(), None);
    }

    #[track_caller]
    fn refuses(&mut self, write: impl Into<Write>, words: &str) {
        let command = command(write.into(), &self.origin, "new");
        let refusal = apply(&mut self.state, &command).0.unwrap_err();
        assert!(refusal.message().contains(words), "{refusal}");
    }

    #[track_caller]
    fn takes_only<W: Into<Write>>(&mut self, limit: usize, write: impl Fn(usize) -> W) {
        (0..limit).for_each(|at| self.prepare(write(at), &at.to_string()));
        self.refuses(write(limit), &limit.to_string());
    }
}

fn pool(name: &str, lows: impl IntoIterator<Item = u32>) -> PutPoolRequest {
    let ranges = lows.into_iter().map(|low| Range::new(low, low + 1)).collect();
    PutPoolRequest { name: name.into(), ranges, ..Default::default() }
}

fn claim(name: &str, pool: &str) -> EnsureIdentityRequest {
    EnsureIdentityRequest { name: name.into(), pool: pool.into(), ..Default::default() }
}

fn module(at: usize) -> PutModuleRequest {
    PutModuleRequest { name: format!("m{at}"), manifest: "{}".into(), ..Default::default() }
}

fn role(name: &str) -> PutRoleRequest {
    PutRoleRequest { name: name.into(), ..Default::default() }
}

fn token() -> PutTokenRequest {
    PutTokenRequest { management: true, ..Default::default() }
}

#[test]
fn a_full_table_refuses_one_more() {
    let policy = |at: usize| PutPolicyRequest { name: at.to_string(), ..Default::default() };
    Cluster::with_admin().takes_only(limits::POLICIES, policy);
    Cluster::with_admin().takes_only(limits::ROLES, |at| role(&at.to_string()));
    Cluster::default().takes_only(limits::MODULES, module);
    Cluster::default().takes_only(limits::INITIALIZERS, |at| PutInitializerRequest {
        initializer: Some(message!(Initializer { name: format!("i{at}") })),
    });
    Cluster::with_node().takes_only(limits::FOLDERS_PER_NODE, |at| AnswerFolderRequest {
        node_id: "n".into(),
        path: format!("/{at}"),
        taken: true,
    });

    let mut cluster = Cluster::with_node();
    (0..=limits::MODULES_PER_NODE).for_each(|at| cluster.prepare(module(at), ""));
    cluster.takes_only(limits::MODULES_PER_NODE, |at| AssignModuleRequest {
        node_id: "n".into(),
        module: format!("m{at}"),
        ..Default::default()
    });

    let mut cluster = Cluster::default();
    cluster.refuses(pool("wide", (0..65).map(|at| 100_000 + 10 * at)), "at most 64");
    (1..256).for_each(|at| cluster.prepare(pool(&format!("p{at}"), [100_000 + 10 * at]), ""));
    cluster.refuses(pool("more", [200_000]), "there are 256 pools");
}

#[test]
fn tokens_and_roles_must_fit_what_exists() {
    Cluster::default().refuses(token(), "ACL support disabled");
    let mut cluster = Cluster::with_admin();
    cluster.prepare(role("r"), "r");
    cluster.refuses(role("r"), "already exists");
    cluster.refuses(PutRoleRequest { policies: vec!["p".into()], ..role("s") }, "no policy");
    let roles = vec![message!(RoleLink { name: "s".into() })];
    cluster.refuses(PutTokenRequest { roles, ..token() }, "no role");
    cluster.refuses(PutTokenRequest { expiration_time_ms: 1, ..token() }, "in the past");
    let update = PutTokenRequest { accessor_id: "admin".into(), ttl_ms: 5, ..token() };
    cluster.refuses(update, "cannot change");

    cluster.origin.request_id = "once";
    cluster.prepare(PutTokenRequest { ttl_ms: 5, ..token() }, "brief");
    cluster.refuses(PutTokenRequest { ttl_ms: 5, ..token() }, "shown only once");
    cluster.origin.request_id = "";
    cluster.origin.auth_context =
        Some(AuthContext { denies_global_tokens: true, ..AuthContext::default() });
    cluster.refuses(role("t"), "cut off from the primary");
    cluster.origin.auth_context = Some(AuthContext { unix_ms: 2000, ..AuthContext::default() });
    cluster.origin.credential = "brief";
    cluster.refuses(role("t"), "has expired");
}

#[test]
fn a_token_a_role_and_a_policy_are_deleted_once() {
    let mut cluster = Cluster::with_admin();
    cluster.prepare(token(), "t");
    cluster.prepare(role("r"), "r");
    cluster.prepare(PutPolicyRequest { name: "p".into(), ..Default::default() }, "");
    let deletions: [Write; 3] = [
        DeleteTokenRequest { accessor_id: "t".into() }.into(),
        DeleteRoleRequest { id: "r".into() }.into(),
        DeletePolicyRequest { name: "p".into() }.into(),
    ];
    for deletion in deletions {
        apply(&mut cluster.state, &command(deletion.clone(), &cluster.origin, "")).0.unwrap();
        cluster.refuses(deletion, "not found");
    }
}

#[test]
fn a_write_that_the_leader_should_have_refused_changes_nothing() {
    let mut cluster = Cluster::default();
    cluster.refuses(DeleteNamespaceRequest { name: "none".into() }, "Namespace not found");
    cluster.refuses(RestoreStep { sequence: 1, ..Default::default() }, "another restore");
    cluster.refuses(RestoreStep { records: vec![1, 7], ..Default::default() }, "is malformed");
    // The leader rewrites no document of a write that it has denied.
    cluster.origin.is_denied = true;
    cluster.refuses(PutModuleRequest { manifest: "[".into(), ..module(0) }, "is malformed");
}

#[test]
fn a_pool_says_where_it_was_resumed_and_keeps_its_prefix_in_a_restore() {
    let with_prefix = |prefix: &str, name: &str| {
        let mut cluster = Cluster::default();
        cluster.prepare(PutPoolRequest { prefix: Some(prefix.into()), ..pool("p", [70_000]) }, "");
        cluster.prepare(claim(name, "p"), "");
        cluster
    };
    let mut cluster = with_prefix("a-", "web");
    let records = snapshot(&with_prefix("b-", "web").state);
    let end = Some(RestoreEnd::default());
    cluster.refuses(RestoreStep { records, end, ..Default::default() }, "its prefix is");

    let end = Some(RestoreEnd { foreign_cluster_id: Some(7), ..Default::default() });
    let records = snapshot(&cluster.state);
    cluster.prepare(RestoreStep { records, end, ..Default::default() }, "");
    cluster.prepare(ResumePoolRequest { name: "p".into(), next: 70_002 }, "");
    cluster.refuses(claim("db", "p"), "resumed at 70002");
}

#[test]
fn a_secondary_keeps_what_it_cannot_give_up_and_says_why() {
    let mut cluster = Cluster::with_node();
    let founding = RaiseVersion { primary_region: "east".into(), ..Default::default() };
    cluster.prepare(PutNamespaceRequest { name: "used".into(), ..Default::default() }, "");
    let instance = message!(Instance { id: "i".into(), namespace: "used".into() });
    cluster.prepare(message!(RegisterInstancesRequest { instances: vec![instance] }), "");
    cluster.prepare(claim("ours", ""), "");
    cluster.origin.auth_context = Some(AuthContext::default());
    cluster.prepare(BootstrapRequest::default(), "admin");
    cluster.origin.credential = "admin";
    cluster.prepare(token(), "local");
    apply(&mut cluster.state, &Command::raise_version(&FIRST_VERSION, founding).encode_to_vec())
        .0
        .unwrap();

    let twin_of = |secret: &str| {
        let token = Some(message!(Token { accessor_id: "twin".into(), global: true }));
        let secret_hash = <sha2::Sha256 as sha2::Digest>::digest(secret).to_vec();
        Some(Content::Token(TokenRecord { token, secret_hash }))
    };
    let rival = message!(Identity { name: "theirs".into(), uid: 50_000 });
    let cases = [
        (SharedKind::Namespace, "used", None, "stays until its instances here are gone"),
        (SharedKind::Pool, "default", None, "is missing in the primary"),
        (SharedKind::Identity, "ours", None, "has 50000 here"),
        (SharedKind::Identity, "theirs", Some(Content::Identity(rival)), "50000 in the primary"),
        (SharedKind::Token, "twin", twin_of("n"), "the secret of a node"),
        (SharedKind::Token, "twin", twin_of("local"), "the secret of a local token"),
    ];
    for (kind, key, content, words) in cases {
        let mut state = cluster.state.clone();
        let cursor = Some(state.secondary().unwrap().cursor(kind));
        let record = Record { content }.encode_to_vec();
        let records = vec![SharedRecord { key: key.into(), record, version: "0.1.0".into() }];
        let batches = vec![Batch { from: cursor.clone(), to: cursor, records, ..Batch::default() }];
        let command = Command::replicate(Replicate { batches, ..Default::default() }, 0);
        apply(&mut state, &command.encode_to_vec()).0.unwrap();
        let differences = state.secondary().unwrap().differences();
        assert!(differences.contains(words), "{differences}");
    }
}
