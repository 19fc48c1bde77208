//! Random commands, against a model that is too simple to be wrong in the same way.

use std::collections::{BTreeMap, BTreeSet};

use muster_fsm::log::{Command, Expiry, Write, outcome};
use muster_fsm::*;
use muster_proto::v1::*;
use muster_proto::{FIRST_VERSION, message};
use proptest::prelude::*;
use proptest::sample::select;

use crate::{apply, command, events, reloaded, snapshot, try_apply};

const NAMESPACES: [&str; 2] = ["default", "prod"];
const SERVICES: [&str; 3] = ["db", "web", "web-a"];
const NODES: [&str; 2] = ["n1", "n2"];
const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

#[derive(Debug, Clone, PartialEq)]
struct Row {
    service: &'static str,
    node: &'static str,
    tags: BTreeSet<&'static str>,
    fails: bool,
}

type Key = (&'static str, &'static str);

/// A node's secret is its id.
#[derive(Debug, Clone)]
enum Step {
    Register { rows: BTreeMap<Key, Row>, caller: &'static str },
    Deregister(Key),
    PutProd,
    DeleteProd,
    RegisterNode(&'static str),
    DeleteNode(&'static str),
    Expire(&'static str),
    Heartbeat(&'static str),
    Drain(&'static str, bool),
    Ensure(&'static str, Option<u32>),
    Retire(&'static str),
    AddToPool(u32),
}

fn step() -> impl Strategy<Value = Step> {
    let key = || (select(&NAMESPACES[..]), select(&["1", "2", "3"][..]));
    let owner = || select(&["", "", "n1", "n2"][..]);
    let tags = prop::collection::btree_set(select(&["x", "y"][..]), 0..=2);
    let row = (select(&SERVICES[..]), owner(), tags, prop::bool::weighted(0.2))
        .prop_map(|(service, node, tags, fails)| Row { service, node, tags, fails });
    let rows = prop::collection::btree_map(key(), row, 1..3);
    prop_oneof![
        8 => (rows, owner()).prop_map(|(rows, caller)| Step::Register { rows, caller }),
        3 => key().prop_map(Step::Deregister),
        2 => Just(Step::PutProd),
        1 => Just(Step::DeleteProd),
        2 => select(&NODES[..]).prop_map(Step::RegisterNode),
        1 => select(&NODES[..]).prop_map(Step::DeleteNode),
        2 => select(&NODES[..]).prop_map(Step::Expire),
        2 => select(&NODES[..]).prop_map(Step::Heartbeat),
        1 => (select(&NODES[..]), any::<bool>()).prop_map(|(node, enable)| Step::Drain(node, enable)),
        3 => (select(&NAMES[..]), prop::option::weighted(0.3, 1000..1006u32)).prop_map(|(n, uid)| Step::Ensure(n, uid)),
        1 => select(&NAMES[..]).prop_map(Step::Retire),
        2 => (1000..1006u32).prop_map(Step::AddToPool),
    ]
}

#[derive(Default)]
struct Model {
    rows: BTreeMap<Key, Row>,
    has_prod: bool,
    nodes: BTreeSet<&'static str>,
    down: BTreeSet<&'static str>,
    drained: BTreeSet<&'static str>,
    pool: BTreeSet<u32>,
    identities: BTreeMap<u32, (&'static str, bool)>,
}

impl Model {
    /// Returns whether the step is accepted.
    fn take(&mut self, step: &Step) -> bool {
        match *step {
            Step::Register { ref rows, caller } => {
                let may_write = |row: &Row| {
                    row.node.is_empty() || (row.node == caller && self.nodes.contains(caller))
                };
                let is_allowed = rows.iter().all(|(key, row)| {
                    (key.0 == "default" || self.has_prod)
                        && may_write(row)
                        && self.rows.get(key).is_none_or(may_write)
                });
                self.rows.extend(rows.clone().into_iter().filter(|_| is_allowed));
                is_allowed
            }
            Step::Deregister(key) => self.rows.remove(&key).is_some(),
            Step::PutProd => {
                self.has_prod = true;
                true
            }
            Step::DeleteProd => {
                !self.rows.keys().any(|key| key.0 == "prod") && std::mem::take(&mut self.has_prod)
            }
            Step::RegisterNode(node) => {
                self.nodes.insert(node);
                self.down.remove(node);
                true
            }
            Step::DeleteNode(node) => {
                self.rows.retain(|_, row| row.node != node);
                self.drained.remove(node);
                self.nodes.remove(node)
            }
            Step::Expire(node) => {
                self.down.insert(node);
                true
            }
            Step::Heartbeat(node) => {
                self.down.remove(node);
                self.nodes.contains(node)
            }
            Step::Drain(node, enable) => {
                self.drained.remove(node);
                self.drained.extend(self.nodes.get(node).filter(|_| enable));
                self.nodes.contains(node)
            }
            Step::Ensure(name, asked) => {
                let free =
                    self.pool.iter().copied().filter(|uid| !self.identities.contains_key(uid));
                let candidates: Vec<u32> =
                    self.uid_of(name).map_or_else(|| free.collect(), |own| vec![own]);
                let uid =
                    candidates.into_iter().find(|&uid| asked.is_none_or(|asked| asked == uid));
                uid.map(|uid| self.identities.insert(uid, (name, false))).is_some()
            }
            Step::Retire(name) => {
                self.uid_of(name).map(|uid| self.identities.insert(uid, (name, true))).is_some()
            }
            Step::AddToPool(uid) => {
                self.pool.insert(uid);
                true
            }
        }
    }

    fn uid_of(&self, name: &str) -> Option<u32> {
        self.identities.iter().find(|(_, identity)| identity.0 == name).map(|(&uid, _)| uid)
    }

    /// `self` has taken the step.
    fn command_for(&self, step: &Step, request_id: &str) -> Vec<u8> {
        let mut origin = Origin { request_id, ..Origin::default() };
        let write: Write = match *step {
            Step::Expire(node) => {
                let expiry = Expiry { silent_nodes: vec![node.into()], ..Default::default() };
                return prost::Message::encode_to_vec(&Command::expiry(expiry, 0));
            }
            Step::Heartbeat(id) => {
                origin.credential = id;
                HeartbeatRequest { id: id.into(), ..Default::default() }.into()
            }
            Step::Drain(id, enable) => {
                DrainNodeRequest { id: id.into(), enable, ..Default::default() }.into()
            }
            Step::Register { ref rows, caller } => {
                origin.credential = caller;
                let instance = |(key, row): (&Key, &Row)| {
                    message!(Instance {
                        namespace: key.0.into(),
                        id: key.1.into(),
                        service_name: row.service.into(),
                        node_id: row.node.into(),
                        failure: if row.fails { "refused".into() } else { String::new() },
                        tags: row.tags.iter().map(|&tag| tag.into()).collect(),
                    })
                };
                RegisterInstancesRequest {
                    instances: rows.iter().map(instance).collect(),
                    if_index: None,
                }
                .into()
            }
            Step::Deregister(key) => {
                DeleteInstanceRequest { namespace: key.0.into(), id: key.1.into(), if_index: None }
                    .into()
            }
            Step::PutProd => {
                PutNamespaceRequest { name: "prod".into(), ..Default::default() }.into()
            }
            Step::DeleteProd => DeleteNamespaceRequest { name: "prod".into() }.into(),
            Step::RegisterNode(id) => RegisterNodeRequest {
                name: id.into(),
                id: id.into(),
                secret: id.into(),
                ..Default::default()
            }
            .into(),
            Step::DeleteNode(id) => DeleteNodeRequest { id: id.into() }.into(),
            Step::Ensure(name, uid) => {
                EnsureIdentityRequest { name: name.into(), pool: "p".into(), uid, force: false }
                    .into()
            }
            Step::Retire(name) => RetireIdentityRequest { name: name.into() }.into(),
            Step::AddToPool(_) => {
                let ranges = self.pool.iter().map(|&uid| Range::new(uid, uid)).collect();
                PutPoolRequest { name: "p".into(), ranges, ..Default::default() }.into()
            }
        };
        command(write, &origin, "generated")
    }

    fn visible(&self, include_critical: bool) -> impl Iterator<Item = (&Key, &Row)> {
        let passes = |row: &Row| {
            !row.fails && !self.down.contains(row.node) && !self.drained.contains(row.node)
        };
        self.rows.iter().filter(move |(_, row)| include_critical || passes(row))
    }

    fn assert_matches(&self, state: &State, include_critical: bool) {
        let mut summaries = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, row) in self.visible(include_critical) {
            summaries.entry((key.0, row.service)).or_default().extend(&row.tags);
        }
        let listed = ListServices {
            include_held: false,
            denies_nobody: false,
            namespace: "*".into(),
            prefix: String::new(),
            include_critical,
        }
        .answer(state, &Rights::UNCHECKED);
        let listed = listed
            .iter()
            .map(|s| ((&*s.namespace, &*s.name), s.tags.iter().map(|t| &**t).collect()));
        assert_eq!(listed.collect::<BTreeMap<_, BTreeSet<&str>>>(), summaries);

        for name in SERVICES {
            let page = get_service("*", name, include_critical).answer(state, &Rights::UNCHECKED);
            let found = page.instances.iter().map(|i| ((&*i.namespace, &*i.id), &*i.node_id));
            let expected = self
                .visible(include_critical)
                .filter(|(_, row)| row.service == name)
                .map(|(&key, row)| (key, row.node));
            assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        }
        for node in NODES {
            let owned = of_node(node, include_critical).answer(state, &Rights::UNCHECKED).instances;
            let expected = self
                .visible(include_critical)
                .filter(|(_, row)| row.node == node)
                .map(|(&key, _)| key);
            assert_eq!(
                owned.iter().map(|i| (&*i.namespace, &*i.id)).collect::<BTreeSet<_>>(),
                expected.collect()
            );
        }
        let identities = ListIdentities.answer(state, &Rights::UNCHECKED);
        let identities = identities.iter().map(|i| (i.uid, (&*i.name, i.retired)));
        assert_eq!(identities.collect::<BTreeMap<_, _>>(), self.identities);
    }
}

fn of_node(node: &str, include_critical: bool) -> ListInstances {
    ListInstances {
        include_held: false,
        namespace: "*".into(),
        node_id: node.into(),
        tags: Vec::new(),
        include_critical,
    }
}

fn get_service(namespace: &str, name: &str, include_critical: bool) -> GetService {
    GetServiceRequest {
        namespace: namespace.into(),
        name: name.into(),
        include_critical,
        ..Default::default()
    }
    .try_into()
    .unwrap()
}

struct Change<'a> {
    before: &'a State,
    after: &'a State,
    woken: &'a [Topic],
}

impl Change<'_> {
    /// The contract of [`Query`]. Returns whether the index moved although the answer did not.
    fn check<Q: Query<Answer: std::fmt::Debug>>(&self, query: Q) -> bool {
        let (old, new) = (query.index(self.before), query.index(self.after));
        assert!(1 <= old && old <= new && new <= self.after.index(), "{old} to {new}");
        let is_same = format!("{:?}", query.answer(self.before, &Rights::UNCHECKED))
            == format!("{:?}", query.answer(self.after, &Rights::UNCHECKED));
        let [old_print, new_print] =
            [self.before, self.after].map(|state| query.fingerprint(state, &Rights::UNCHECKED));
        assert!(is_same || old_print.is_none() || old_print != new_print, "{:?}", query.topic());
        assert!(
            is_same || (new > old && self.woken.contains(&query.topic())),
            "{:?} slept",
            query.topic()
        );
        is_same && new > old
    }

    /// A reader that applies the events to the old answer holds the new one.
    fn check_events(&self, events: Vec<Event>, include_critical: bool) {
        let keyed = |row: Instance| ((row.namespace.clone(), row.id.clone()), row);
        let rows = |state| {
            of_node("", include_critical)
                .answer(state, &Rights::UNCHECKED)
                .instances
                .into_iter()
                .map(keyed)
                .collect()
        };
        let mut mirror: BTreeMap<_, _> = rows(self.before);
        for event in events {
            let kind = event.kind();
            if let Some(event::Subject::Instance(row)) = event.subject {
                let (key, row) = keyed(row);
                _ = if kind == EventKind::ServiceRegistration {
                    mirror.insert(key, row)
                } else {
                    mirror.remove(&key)
                };
            }
        }
        assert_eq!(mirror, rows(self.after));
    }

    fn check_every_query(&self, include_critical: bool) {
        for namespace in ["default", "prod", "*"] {
            self.check(ListServices {
                include_held: false,
                denies_nobody: false,
                namespace: namespace.into(),
                prefix: String::new(),
                include_critical,
            });
            self.check(GetNamespace { name: namespace.into() });
            for name in SERVICES {
                // A change to a critical instance may wake a watcher that is not shown it.
                let exists = include_critical
                    && namespace != "*"
                    && !get_service(namespace, name, include_critical)
                        .answer(self.before, &Rights::UNCHECKED)
                        .instances
                        .is_empty();
                let is_early = self.check(get_service(namespace, name, include_critical));
                assert!(
                    !(exists && is_early),
                    "a watcher of {namespace}/{name} returned for nothing"
                );
            }
        }
        let services = SERVICES.map(|name| resolve_name_request::Subject::Service(name.into()));
        let nodes = NODES.map(|name| resolve_name_request::Subject::Node(name.to_uppercase()));
        for subject in services.into_iter().chain(nodes).map(Some).chain([None]) {
            let request = ResolveNameRequest { options: None, namespace: "PROD".into(), subject };
            self.check(ResolveName::from(request));
        }
        NODES.iter().for_each(|&id| _ = self.check(GetNode { id: id.into() }));
        ["", "n1", "n2"].iter().for_each(|id| _ = self.check(of_node(id, include_critical)));
        NAMES.iter().for_each(|&name| _ = self.check(GetIdentity { name: name.into() }));
        self.check(ListNamespaces { prefix: String::new() });
        self.check(ListNodes::default());
        self.check(ListIdentities);
        self.check(ListPools);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn the_state_follows_the_model_with_or_without_snapshots(steps in prop::collection::vec(step(), 1..60)) {
        let (mut model, mut state, mut restarted) = (Model::default(), State::default(), State::default());
        for (at, step) in steps.iter().enumerate() {
            let is_accepted = model.take(step);
            let request_id = if is_accepted { &at.to_string() } else { "" };
            let command = model.command_for(step, request_id);

            let before = state.clone();
            let (result, effects) = apply(&mut state, &command);
            let woken = &effects.woken;
            prop_assert_eq!(result.is_ok(), is_accepted, "{:?}", result);
            prop_assert!(is_accepted || snapshot(&state) == snapshot(&before), "a refusal changed the state");
            prop_assert_eq!(state.index(), before.index() + u64::from(!woken.is_empty()));
            if let Ok(outcome::Result::Written(written)) = result {
                prop_assert_eq!(written.index, state.index());
            }
            restarted = reloaded(&restarted);
            let (replayed, again) = apply(&mut restarted, &command);
            prop_assert_eq!((replayed, &again.woken, events(&again, true)), (result, woken, events(&effects, true)));
            prop_assert!(snapshot(&restarted) == snapshot(&state), "snapshot plus replay differs from replay");

            for include_critical in [false, true] {
                model.assert_matches(&state, include_critical);
                model.assert_matches(&restarted, include_critical);
                let change = Change { before: &before, after: &state, woken };
                change.check_every_query(include_critical);
                change.check_events(events(&effects, include_critical), include_critical);
            }
        }
    }

    #[test]
    fn any_token_and_choice_give_a_part_of_the_service_or_an_error(
        steps in prop::collection::vec(step(), 20),
        next_token in r"(default|prod|\PC{0,3})(\.[0-4\x00é]{0,2})?",
        choose in r"|[-+0-9]{0,21}\|\PC{0,2}",
        (reverse, per_page) in (any::<bool>(), -1..3),
    ) {
        let (mut model, mut state) = (Model::default(), State::default());
        for step in &steps {
            model.take(step);
            let _ = apply(&mut state, &model.command_for(step, ""));
        }
        let (namespace, name) = ("*".into(), "web".into());
        let request = GetServiceRequest { namespace, name, next_token, choose, reverse, per_page, ..Default::default() };
        if let Ok(query) = GetService::try_from(request) {
            let all = get_service("*", "web", false).answer(&state, &Rights::UNCHECKED).instances;
            prop_assert!(query.answer(&state, &Rights::UNCHECKED).instances.iter().all(|row| all.contains(row)));
        }
    }


    /// A checksum guards the snapshot file; this is for what a faulty writer might put inside it.
    #[test]
    fn no_mutation_of_a_command_or_a_snapshot_panics(
        steps in prop::collection::vec(step(), 1..20),
        flips in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 16),
    ) {
        let (mut model, mut state) = (Model::default(), State::default());
        let mutants = |sound: Vec<u8>| flips.iter().map(move |(at, byte)| {
            let mut mutant = sound.clone();
            mutant[at.index(sound.len())] = *byte;
            mutant
        });
        for step in &steps {
            model.take(step);
            let command = model.command_for(step, "");
            for mutant in mutants(command.clone()).chain([command]) {
                let _ = try_apply(&mut state, &mutant);
            }
        }
        prop_assert!(snapshot(&reloaded(&state)) == snapshot(&state));
        for mutant in mutants(snapshot(&state)) {
            let _ = State::read_snapshot(&mut &mutant[..], &FIRST_VERSION);
        }
    }
}
