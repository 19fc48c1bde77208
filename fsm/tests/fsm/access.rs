//! Access control as `apply` and the queries see it. No leader checks anything first here.

use muster_fsm::log::{AuthContext, RestoreEnd, RestoreStep, Write, outcome};
use muster_fsm::*;
use muster_proto::v1::*;
use muster_proto::{Error, message};

use crate::{apply, command, reloaded, snapshot, submit_with};

/// A token's name is its secret and its accessor too.
#[derive(Default)]
struct Cluster {
    state: State,
    unix_ms: u64,
}

const ADMIN: &str = "admin";

impl Cluster {
    fn bootstrapped() -> Self {
        let mut cluster = Self::default();
        cluster.make("", BootstrapRequest::default(), ADMIN).unwrap();
        cluster
    }

    fn auth_context(&self) -> Option<AuthContext> {
        Some(AuthContext { region: "east".into(), unix_ms: self.unix_ms, ..AuthContext::default() })
    }

    fn origin<'a>(&self, credential: &'a str) -> Origin<'a> {
        Origin { credential, auth_context: self.auth_context(), ..Origin::default() }
    }

    /// With a restart after it. A refusal must have changed nothing.
    fn make(
        &mut self,
        caller: &str,
        write: impl Into<Write>,
        random: &str,
    ) -> Result<outcome::Result, Error> {
        let (before, origin) = (snapshot(&self.state), self.origin(caller));
        let (result, _) = submit_with(&mut self.state, write.into(), &origin, random);
        assert!(result.is_ok() || snapshot(&self.state) == before);
        self.state = reloaded(&self.state);
        result
    }

    /// `None` if it is done.
    fn refusal(&mut self, caller: &str, write: impl Into<Write>) -> Option<Reason> {
        self.make(caller, write, "generated").err().map(|error| error.reason())
    }

    fn policy(&mut self, name: &str, rules: &str) {
        self.make(ADMIN, policy(name, rules), "").unwrap();
    }

    /// With one policy of the same name.
    fn token(&mut self, name: &str, rules: &str) {
        self.policy(name, rules);
        self.make(
            ADMIN,
            PutTokenRequest { policies: vec![name.into()], ..Default::default() },
            name,
        )
        .unwrap();
    }

    fn rights(&self, caller: &str) -> Rights {
        self.state.rights(caller, self.auth_context().as_ref())
    }

    fn may_write(&self, caller: &str, namespace: &str, service: &str) -> bool {
        self.rights(caller).may(Verb::Write, Subject::Service(namespace, service))
    }
}

fn policy(name: &str, rules: &str) -> PutPolicyRequest {
    PutPolicyRequest { name: name.into(), rules: rules.into(), ..Default::default() }
}

fn row(service: &str, id: &str, node: &str) -> RegisterInstancesRequest {
    RegisterInstancesRequest {
        if_index: None,
        instances: vec![message!(Instance {
            service_name: service.into(),
            id: id.into(),
            node_id: node.into()
        })],
    }
}

fn delete(id: &str) -> DeleteInstanceRequest {
    DeleteInstanceRequest { id: id.into(), ..Default::default() }
}

fn node(id: &str, name: &str) -> RegisterNodeRequest {
    RegisterNodeRequest {
        id: id.into(),
        name: name.into(),
        secret: id.into(),
        ..Default::default()
    }
}

const DENIED: Option<Reason> = Some(Reason::Denied);

#[test]
fn a_write_that_was_proposed_before_its_revocation_was_applied_is_denied() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("web", "service web { policy = write }");
    let proposed = command(row("web", "w", "").into(), &cluster.origin("web"), "");
    assert!(apply(&mut cluster.state.clone(), &proposed).0.is_ok());
    cluster.policy("web", "service web { policy = read }");
    assert_eq!(apply(&mut cluster.state, &proposed).0.unwrap_err().reason(), Reason::Denied);
}

#[test]
fn no_row_is_replaced_or_deleted_by_its_id_alone_and_a_denial_tells_nothing() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("web", "service web { policy = write }");
    cluster.token("hosts", "node { policy = write }");
    cluster.make(ADMIN, node("n1", "one"), "").unwrap();
    cluster.make(ADMIN, row("db", "free", ""), "").unwrap();
    cluster.make("n1", row("db", "owned", "n1"), "").unwrap();

    assert_eq!(cluster.refusal("web", row("web", "free", "")), DENIED);
    assert_eq!(cluster.refusal("n1", row("db", "free", "n1")), DENIED);
    assert_eq!(cluster.refusal("n1", row("db", "new", "")), DENIED);
    for caller in ["web", "hosts"] {
        assert_eq!(
            cluster.make(caller, delete("free"), ""),
            cluster.make(caller, delete("absent"), "")
        );
        assert_eq!(cluster.refusal(caller, delete("free")), DENIED);
    }
    assert_eq!(
        cluster.make("web", row("web", "w", "n1"), ""),
        cluster.make("web", row("web", "w", "absent"), "")
    );
    assert_eq!(cluster.refusal("n1", delete("free")), DENIED);
    assert_eq!(cluster.refusal("n1", delete("absent")), Some(Reason::NotFound));
    assert_eq!(cluster.refusal("hosts", delete("owned")), None);
}

#[test]
fn a_node_changes_itself_but_makes_no_other_and_shares_no_secret_with_a_token() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("hosts", "node { capabilities = [register] }");
    assert_eq!(cluster.refusal("hosts", node("n1", "one")), None);
    assert_eq!(cluster.refusal("hosts", node("n2", "two")), None);
    assert_eq!(cluster.refusal("n1", node("n1", "renamed")), None);
    assert_eq!(cluster.refusal("n1", node("n1", "two")), DENIED);
    assert_eq!(cluster.refusal("n1", node("n3", "three")), DENIED);
    assert_eq!(cluster.refusal("hosts", node(ADMIN, "three")), Some(Reason::Conflict));
    let twin = PutTokenRequest { management: true, ..Default::default() };
    assert_eq!(cluster.make(ADMIN, twin, "n1").unwrap_err().reason(), Reason::Conflict);
}

#[test]
fn roles_and_service_identities_count_in_their_regions_and_until_the_token_expires() {
    let mut cluster = Cluster::bootstrapped();
    let elsewhere = PutPolicyRequest {
        regions: vec!["west".into()],
        ..policy("west", "service db { policy = write }")
    };
    cluster.make(ADMIN, elsewhere, "").unwrap();
    let identity = |name: &str, region: &str| {
        ServiceIdentity::new(name).in_namespace("prod").in_region(region)
    };
    let role = PutRoleRequest {
        name: "shop".into(),
        policies: vec!["west".into()],
        service_identities: vec![identity("web", "east"), identity("api", "west")],
        ..Default::default()
    };
    cluster.make(ADMIN, role.clone(), "r1").unwrap();
    let token = PutTokenRequest {
        roles: vec![message!(RoleLink { name: "shop".into() })],
        ttl_ms: 5000,
        ..Default::default()
    };
    cluster.make(ADMIN, token, "t").unwrap();
    cluster
        .make(ADMIN, PutRoleRequest { id: "r1".into(), name: "renamed".into(), ..role }, "")
        .unwrap();

    let places = [
        ("prod", "web"),
        ("prod", "web-sidecar-proxy"),
        ("prod", "api"),
        ("default", "web"),
        ("default", "db"),
    ];
    assert_eq!(
        places.map(|(namespace, name)| cluster.may_write("t", namespace, name)),
        [true, true, false, false, false]
    );
    let reads = [Subject::Service("prod", "db"), Subject::Nodes, Subject::Service("default", "db")];
    assert_eq!(
        reads.map(|subject| cluster.rights("t").may(Verb::Read, subject)),
        [true, true, false]
    );
    assert!(!cluster.rights("r1").is_valid());

    cluster.unix_ms = 4999;
    assert!(
        cluster.may_write("t", "prod", "web")
            && cluster.state.tokens_expired_by(4999, 9).is_empty()
    );
    cluster.unix_ms = 5000;
    assert!(!cluster.may_write("t", "prod", "web"));
    assert_eq!(cluster.state.tokens_expired_by(5000, 9), ["t"]);
}

#[test]
fn a_conditional_write_needs_the_index_that_it_names() {
    let mut cluster = Cluster::bootstrapped();
    let at = |if_index, rules| PutPolicyRequest { if_index: Some(if_index), ..policy("p", rules) };
    let (conflict, next) = (Some(Reason::Conflict), cluster.state.index() + 1);
    assert_eq!(cluster.refusal(ADMIN, at(next, "")), conflict);
    assert_eq!(cluster.refusal(ADMIN, at(0, "")), None);
    assert_eq!(cluster.refusal(ADMIN, at(0, "node { policy = deny }")), conflict);
    assert_eq!(cluster.refusal(ADMIN, at(next, "node { policy = read }")), None);
    assert_eq!(cluster.refusal(ADMIN, at(next, "node { policy = write }")), conflict);
}

#[test]
fn a_filtered_answer_moves_with_its_callers_rights_and_not_with_a_new_token() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("t", "service web { policy = read }");
    cluster.make(ADMIN, row("web", "w", ""), "").unwrap();
    cluster.make(ADMIN, row("db", "d", ""), "").unwrap();
    let listed = |cluster: &Cluster| {
        let (query, rights) = (
            ListServices {
                include_held: false,
                denies_nobody: false,
                namespace: "*".into(),
                prefix: String::new(),
                include_critical: false,
            },
            cluster.rights("t"),
        );
        (query.index_for(&cluster.state, &rights), query.answer(&cluster.state, &rights).len())
    };
    let (index, count) = listed(&cluster);
    cluster
        .make(ADMIN, PutTokenRequest { management: true, ..Default::default() }, "other")
        .unwrap();
    assert_eq!(listed(&cluster), (index, 1));
    cluster.policy("t", "service_prefix \"\" { policy = read }");
    assert_eq!(listed(&cluster), (cluster.state.index(), count + 1));
}

#[test]
fn an_index_does_not_show_that_a_hidden_name_exists() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("t", "service web { policy = read }");
    cluster
        .make(ADMIN, message!(RegisterNodeRequest { name: "n".into(), id: "n".into() }), "n")
        .unwrap();
    cluster.make(ADMIN, row("vault", "v", ""), "").unwrap();
    cluster
        .make(ADMIN, message!(RegisterNodeRequest { name: "m".into(), id: "m".into() }), "m")
        .unwrap();
    let (state, rights) = (&cluster.state, cluster.rights("t"));
    let of_service = |name: &str| {
        let request = message!(GetServiceRequest { namespace: "*".into(), name: name.into() });
        GetService::try_from(request).unwrap().index_for(state, &rights)
    };
    let of_node = |id: &str| {
        ListInstances {
            include_held: false,
            namespace: "*".into(),
            node_id: id.into(),
            tags: Vec::new(),
            include_critical: true,
        }
        .index_for(state, &rights)
    };
    assert_eq!((of_service("vault"), of_node("n")), (of_service("absent"), of_node("absent")));
}

#[test]
fn a_service_identity_takes_no_right_away_and_undoes_no_deny() {
    let mut cluster = Cluster::bootstrapped();
    cluster.policy("p", "namespace \"*\" { policy = write service vault { policy = deny } }");
    let service_identities = vec![message!(ServiceIdentity { service_name: "checkout".into() })];
    let token =
        PutTokenRequest { policies: vec!["p".into()], service_identities, ..Default::default() };
    cluster.make(ADMIN, token, "t").unwrap();
    assert!(cluster.may_write("t", "default", "db"));
    assert!(!cluster.rights("t").may(Verb::Read, Subject::Service("default", "vault")));
}

#[test]
fn a_stream_of_one_service_needs_the_right_to_that_one() {
    let mut cluster = Cluster::bootstrapped();
    cluster.token("t", "namespace default { policy = read service vault { policy = deny } }");
    let may_follow = |topic: &str| {
        let request = message!(StreamEventsRequest { topics: vec![topic.into()] });
        Subscription::try_from(&request).unwrap().authorize(&cluster.rights("t")).is_ok()
    };
    assert_eq!(["Service:vault", "Service:web", "Service"].map(may_follow), [false, true, true]);
}

#[test]
fn the_policy_of_a_denied_write_is_not_compiled() {
    let rules = |is_denied| {
        let write = Write::from(policy("p", "node { policy = read }"));
        write
            .into_command(&Origin { is_denied, ..Origin::default() }, String::new)
            .0
            .generated
            .unwrap_or_default()
            .rules
            .len()
    };
    assert_eq!([rules(false), rules(true)], [1, 0]);
}

#[test]
fn a_restore_brings_the_backups_tokens_keeps_its_callers_and_reopens_no_bootstrap() {
    let mut old = Cluster::default();
    old.make("", BootstrapRequest::default(), "old-admin").unwrap();
    for (backup, has_old_admin) in [(&old.state, true), (&State::default(), false)] {
        let mut new = Cluster::bootstrapped();
        new.token("later", "");
        let raise = log::Command::raise_version(&muster_proto::FIRST_VERSION, Default::default());
        apply(&mut new.state, &prost::Message::encode_to_vec(&raise)).0.unwrap();
        let step = RestoreStep {
            records: snapshot(backup),
            end: Some(RestoreEnd::default()),
            ..Default::default()
        };
        assert_eq!(new.refusal("later", step.clone()), DENIED);
        new.make(ADMIN, step, "").unwrap();
        assert_eq!(
            [ADMIN, "old-admin", "later"].map(|caller| new.rights(caller).is_valid()),
            [true, has_old_admin, false]
        );
        assert_eq!(new.refusal("", BootstrapRequest::default()), Some(Reason::Invalid));
    }
}
