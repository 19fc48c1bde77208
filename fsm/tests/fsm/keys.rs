//! Random work on keys and sessions, and the limits of their tables.

use std::collections::{BTreeMap, BTreeSet};

use muster_fsm::log::{Command, Expiry, Write, outcome};
use muster_fsm::{GetKey, ListKeys, ListSessions, Origin, Query, Rights, State, Topic};
use muster_proto::limits::{ALL_KEYS_BYTES, LOCKS_PER_SESSION, VALUE_BYTES};
use muster_proto::v1::*;
use muster_proto::{Error, message};
use proptest::prelude::*;
use prost::Message;

use crate::{NEWEST_VERSION, apply, reloaded, submit_with};

const KEYS: [&str; 4] = ["a", "a/1", "a/2", "b"];
const SESSIONS: [&str; 3] = ["s", "t", "u"];

fn upgraded() -> State {
    let mut state = State::default();
    apply(&mut state, &Command::raise_version(&NEWEST_VERSION, Default::default()).encode_to_vec())
        .0
        .unwrap();
    state
}

fn transact(
    state: &mut State,
    operations: impl IntoIterator<Item = KeyOperation>,
) -> Result<(), Error> {
    let request = TransactRequest { operations: operations.into_iter().collect() };
    submit_with(state, request.into(), &Origin::default(), "").0.map(drop)
}

fn under(prefix: &str) -> ListKeys {
    ListKeys { prefix: prefix.into(), omits_values: false }
}

#[derive(Debug, Clone)]
enum Action {
    Transact(Vec<KeyOperation>),
    Create { id: &'static str, delay_ms: u64, deletes_keys: bool },
    Destroy(&'static str, bool),
    PassDelays,
}

fn action() -> impl Strategy<Value = Action> {
    let session = || prop::sample::select(&SESSIONS[..]);
    let operation = (1..=14, prop::sample::select(&KEYS[..]), "[xy]", 0..12_u64, session())
        .prop_map(|(verb, key, value, index, session)| {
            let verb = KeyVerb::try_from(verb).unwrap();
            KeyOperation::new(verb, key)
                .with_value(if verb.takes_value() { &*value } else { "" })
                .with_index(if verb.takes_index() { index } else { 0 })
                .with_session(if verb.takes_session() { session } else { "" })
        });
    prop_oneof![
        12 => prop::collection::vec(operation, 1..4).prop_map(Action::Transact),
        3 => (session(), 0..3_u64, any::<bool>())
            .prop_map(|(id, delay_ms, deletes_keys)| Action::Create { id, delay_ms, deletes_keys }),
        1 => (session(), any::<bool>()).prop_map(|(id, skips)| Action::Destroy(id, skips)),
        1 => Just(Action::PassDelays),
    ]
}

fn sessions(state: &State) -> Vec<Session> {
    ListSessions { node: String::new() }.answer(state, &Rights::UNCHECKED)
}

fn perform(state: &mut State, action: Action) -> crate::Applied {
    let (write, id): (Write, _) = match action {
        Action::Transact(operations) => (TransactRequest { operations }.into(), ""),
        Action::Create { id, delay_ms, deletes_keys }
            if sessions(state).iter().all(|own| own.id != id) =>
        {
            let session = Some(message!(Session {
                lock_delay_ms: delay_ms,
                deletes_keys,
                delays_every_loss: id == "u"
            }));
            (CreateSessionRequest { session }.into(), id)
        }
        Action::Destroy(id, skips_lock_delay) => {
            (DestroySessionRequest { id: id.into(), skips_lock_delay }.into(), "")
        }
        Action::Create { .. } | Action::PassDelays => {
            let expiry = Expiry {
                passed_delays: state.lock_delays().cloned().collect(),
                ..Default::default()
            };
            return apply(state, &Command::expiry(expiry, 0).encode_to_vec());
        }
    };
    submit_with(state, write, &Origin::default(), id)
}

/// An answer that changes has a higher index and wakes its readers, and only its own keys move that index.
fn check_reader<Q: Query<Answer: PartialEq>>(
    query: Q,
    is_woken: bool,
    [before, after]: [&State; 2],
) {
    let has_changed =
        query.answer(before, &Rights::UNCHECKED) != query.answer(after, &Rights::UNCHECKED);
    assert!(is_woken || !has_changed);
    assert_eq!(query.index(after), if is_woken { after.index() } else { query.index(before) });
}

proptest! {
    #[test]
    fn any_work_keeps_the_invariants(actions in prop::collection::vec(action(), 1..60)) {
        let mut state = upgraded();
        let mut last_grants = BTreeMap::new();
        for action in actions {
            let before = state.clone();
            let mut restarted = reloaded(&state);
            perform(&mut restarted, action.clone()).0.unwrap();
            let (result, effects) = perform(&mut state, action);
            prop_assert_eq!(restarted.digest(), state.digest());
            if matches!(result, Ok(outcome::Result::Transacted(response)) if !response.failures.is_empty()) {
                prop_assert_eq!(before.digest(), state.digest());
            }
            let woken = |key: &&str| effects.woken.contains(&Topic::Key((*key).into()));
            for key in KEYS {
                check_reader(GetKey { key: key.into() }, woken(&key), [&before, &state]);
                check_reader(under(key), KEYS.iter().any(|own| own.starts_with(key) && woken(own)), [&before, &state]);
            }

            let live = sessions(&state);
            let mut taken: BTreeSet<String> = state.lock_delays().map(|delay| delay.key.clone()).collect();
            for entry in under("").answer(&state, &Rights::UNCHECKED).into_iter().filter(|own| own.fence > 0) {
                prop_assert!(live.iter().any(|session| session.id == entry.session));
                prop_assert!(taken.insert(entry.key.clone()), "it is held during a delay");
                let grant = (entry.fence, entry.session);
                let last = last_grants.insert(entry.key, grant.clone()).unwrap_or_default();
                prop_assert!(grant == last || grant.0 > last.0);
            }
            prop_assert!(live.iter().all(|own| own.waits_for.is_empty() || taken.contains(&own.waits_for)));
        }
    }
}

#[test]
fn a_full_table_takes_only_what_does_not_grow_it() {
    let mut state = upgraded();
    let set = |key: usize, bytes| {
        KeyOperation::new(KeyVerb::Set, key.to_string()).with_value(vec![0; bytes])
    };
    let results: Vec<_> = (0..ALL_KEYS_BYTES / VALUE_BYTES)
        .map(|key| transact(&mut state, [set(key, VALUE_BYTES)]))
        .collect();
    let refusal = results.last().unwrap().clone().unwrap_err();
    assert_eq!(
        (results.iter().flatten().count() + 1, refusal.reason()),
        (results.len(), Reason::TooLarge)
    );
    transact(&mut state, [set(0, VALUE_BYTES), set(1, 1), set(999, VALUE_BYTES)]).unwrap();

    let index = state.index();
    let read_all = KeyOperation::new(KeyVerb::GetTree, "");
    let refusal = transact(&mut state, [set(2, 1), read_all]).unwrap_err();
    assert_eq!((refusal.reason(), state.index()), (Reason::TooLarge, index));
}

#[test]
fn a_session_holds_a_bounded_number_of_locks() {
    let mut state = upgraded();
    perform(&mut state, Action::Create { id: "s", delay_ms: 0, deletes_keys: false }).0.unwrap();
    let lock = |key: usize| KeyOperation::new(KeyVerb::Lock, key.to_string()).with_session("s");
    let granted = (0..=LOCKS_PER_SESSION).flat_map(|key| transact(&mut state, [lock(key)]));
    assert_eq!(granted.count(), LOCKS_PER_SESSION);
}

#[test]
fn deleted_keys_are_forgotten_without_any_index_falling() {
    let mut state = upgraded();
    let mut last = 0;
    for round in 0..400 {
        let on = |verb| (0..100).map(move |at| KeyOperation::new(verb, format!("{round}/{at}")));
        transact(&mut state, on(KeyVerb::Set)).unwrap();
        transact(&mut state, on(KeyVerb::Delete)).unwrap();
        let index = under("0/").index(&state);
        assert!(index == last || index == state.index());
        last = index;
    }
    assert!(last < state.index() && under("0/").index(&reloaded(&state)) == last);
    assert!(state.snapshot_records().count() < 20_000);
}

#[test]
fn large_results_leave_room_for_other_writes() {
    let mut state = upgraded();
    transact(&mut state, [KeyOperation::new(KeyVerb::Set, "big").with_value(vec![0; VALUE_BYTES])])
        .unwrap();
    let mut send = |id: usize, verbs: &[KeyVerb]| {
        let operations = verbs
            .iter()
            .map(|&verb| KeyOperation::new(verb, if verb.is_write() { "small" } else { "big" }))
            .collect();
        let origin = Origin { request_id: &id.to_string(), ..Origin::default() };
        submit_with(&mut state, TransactRequest { operations }.into(), &origin, "")
            .0
            .map_err(|error| error.reason())
    };
    let refusal = (0..1000).find_map(|id| send(id, &[KeyVerb::Get, KeyVerb::Set]).err());
    assert_eq!(refusal, Some(Reason::NotApplied));
    assert!(send(1000, &[KeyVerb::Set]).is_ok());
}
