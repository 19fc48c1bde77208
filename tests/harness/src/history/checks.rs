//! What a history must satisfy, and histories that must fail, so that each check is known to bite.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use super::calls::{Ask, Call, Outcome};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Register {
    stored: Option<u32>,
    in_backup: Option<u32>,
    /// A restore has given the stored value a new index, which a swap may not know.
    is_restored: bool,
}

impl Model for Register {
    type State = Self;
    type Op = (Ask, Outcome);
    type Metadata = ();

    fn init() -> Self {
        Self::default()
    }

    fn step(&before: &Self, op: &Self::Op) -> (bool, Self) {
        let storing = |stored| Self { stored, is_restored: false, ..before };
        match *op {
            (Ask::Put { value, .. }, _) => (true, storing(Some(value))),
            (Ask::Swap { expected, .. }, Outcome::Missing) => {
                (before.stored != Some(expected) || before.is_restored, before)
            }
            (Ask::Swap { expected, value, .. }, _) if before.stored == Some(expected) => {
                (true, storing(Some(value)))
            }
            (Ask::Swap { .. }, outcome) => (outcome == Outcome::Unknown, before),
            (Ask::Delete { .. }, Outcome::Done) => (before.stored.is_some(), storing(None)),
            (Ask::Delete { .. }, Outcome::Missing) => (before.stored.is_none(), before),
            (Ask::Delete { .. }, _) => (true, storing(None)),
            (Ask::Save, _) => (true, Self { in_backup: before.stored, ..before }),
            (Ask::Restore, _) => {
                (true, Self { stored: before.in_backup, is_restored: true, ..before })
            }
            (_, Outcome::Read { value, .. }) => (value == before.stored, before),
            _ => (false, before),
        }
    }
}

/// A call that was not applied is left out, so any sign of it is a violation. One of unknown
/// outcome may take effect at any later time, or after everything else, which is as good as never.
pub fn registers_are_linearizable(calls: &[Call]) -> Result<(), String> {
    let operation = |call: &Call| Operation::<Register> {
        client_id: None,
        call_time: call.began,
        return_time: if call.outcome == Outcome::Unknown { i64::MAX } else { call.ended },
        op: (call.ask.clone(), call.outcome),
        metadata: None,
    };
    let mut histories = BTreeMap::<u64, Vec<_>>::new();
    let mut of_every_register = Vec::new();
    // One that is only ever put has nothing to contradict.
    let mut observed = BTreeSet::new();
    for call in calls.iter().filter(|call| call.outcome != Outcome::NotApplied) {
        if let Some(register) = call.ask.register() {
            histories.entry(register).or_default().push(operation(call));
            if !matches!(call.ask, Ask::Put { .. }) {
                observed.insert(register);
            }
        } else if matches!(call.ask, Ask::Save | Ask::Restore) {
            of_every_register.push(call);
        }
    }
    for register in observed {
        let mut history = histories.remove(&register).unwrap();
        history.extend(of_every_register.iter().copied().map(operation));
        let verdict = check_operations_timeout(&history, Duration::from_secs(120));
        if verdict != CheckResult::Ok {
            return Err(format!(
                "register {register} is not shown to be linearizable: {verdict:?}"
            ));
        }
    }
    Ok(())
}

/// Whichever servers answered, and whenever.
pub fn an_index_names_one_answer(calls: &[Call]) -> Result<(), String> {
    let mut answers = BTreeMap::new();
    for call in calls {
        if let (Ask::Get { register }, Outcome::Read { value, index }) = (&call.ask, call.outcome)
            && *answers.entry((register, index)).or_insert(value) != value
        {
            return Err(format!("register {register} had two values at index {index}"));
        }
    }
    Ok(())
}

/// `stored` is what the cluster holds at the end, by number.
pub fn numbers_are_sound(calls: &[Call], stored: &[(String, u32)]) -> Result<(), String> {
    let uid_of = crate::check_gapless(stored)?;
    let mut by_name = BTreeMap::<&str, Vec<&Call>>::new();
    for call in calls.iter().filter(|call| call.outcome != Outcome::NotApplied) {
        if let Ask::Ensure { name } = &call.ask {
            by_name.entry(name).or_default().push(call);
        }
    }
    for (name, calls) in &by_name {
        let mut makers = 0;
        for call in calls {
            if let Outcome::Number { uid, created } = call.outcome {
                if uid_of.get(*name) != Some(&uid) {
                    return Err(format!(
                        "{name} was given {uid}, and now has {:?}",
                        uid_of.get(*name)
                    ));
                }
                makers += usize::from(created);
            }
        }
        if makers > 1 || (makers == 0 && calls.iter().all(|call| call.outcome != Outcome::Unknown))
        {
            return Err(format!("{makers} calls were told that they made {name}"));
        }
    }
    // Lowest first: nobody may have been told a higher number before a lower one was asked for.
    let mut latest_asked = i64::MIN;
    for (name, uid) in stored {
        let calls = by_name
            .get(&**name)
            .ok_or(format!("{name} has {uid}, and no call can have made it"))?;
        if calls.iter().any(|call| call.outcome != Outcome::Unknown && call.ended < latest_asked) {
            return Err(format!("{name} was given {uid} before a lower number was asked for"));
        }
        latest_asked = latest_asked.max(calls.iter().map(|call| call.began).min().unwrap());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls that follow one another.
    fn sequence(calls: impl IntoIterator<Item = (Ask, Outcome)>) -> Vec<Call> {
        (0..)
            .zip(calls)
            .map(|(at, (ask, outcome))| Call { began: 2 * at, ended: 2 * at + 1, ask, outcome })
            .collect()
    }

    #[test]
    fn bad_histories_of_a_register_are_refused() {
        use Outcome::*;
        let put = |value, outcome| (Ask::Put { register: 0, value }, outcome);
        let get = |value| (Ask::Get { register: 0 }, Read { value, index: 5 });
        let delete = |outcome| (Ask::Delete { register: 0 }, outcome);
        let is_valid = |calls: &[(Ask, Outcome)]| {
            registers_are_linearizable(&sequence(calls.to_vec())).is_ok()
        };
        assert!(is_valid(&[
            put(1, Done),
            put(2, Unknown),
            get(Some(1)),
            get(Some(2)),
            delete(Done),
            get(None)
        ]));
        assert!(!is_valid(&[put(1, Done), put(2, Done), get(Some(1))]), "a stale read");
        assert!(!is_valid(&[put(1, NotApplied), get(Some(1))]), "a refused write that shows");
        assert!(
            !is_valid(&[put(1, Unknown), get(Some(1)), delete(Done), get(Some(1))]),
            "a write applied twice"
        );
        assert!(
            !is_valid(&[put(1, Done), delete(Missing)]),
            "a delete that met its own first attempt"
        );
        let swap =
            |value, outcome| (Ask::Swap { register: 0, expected: 1, index: 5, value }, outcome);
        assert!(is_valid(&[
            put(1, Done),
            swap(2, Done),
            swap(3, Missing),
            swap(4, Unknown),
            get(Some(2))
        ]));
        assert!(!is_valid(&[put(1, Done), swap(2, Done), swap(3, Done)]), "two swaps of one value");
        assert!(
            !is_valid(&[put(1, Done), swap(2, Missing)]),
            "a swap that met its own first attempt"
        );
        assert!(an_index_names_one_answer(&sequence([get(Some(1)), get(Some(2))])).is_err());
    }

    #[test]
    fn bad_histories_of_numbers_are_refused() {
        let ensure = |name: &str, outcome| (Ask::Ensure { name: name.into() }, outcome);
        let made = |name, uid| ensure(name, Outcome::Number { uid, created: true });
        let is_valid = |calls: &[(Ask, Outcome)], stored: &[(&str, u32)]| {
            let stored: Vec<_> = stored.iter().map(|&(name, uid)| (name.to_owned(), uid)).collect();
            numbers_are_sound(&sequence(calls.to_vec()), &stored).is_ok()
        };
        let both = [("a", 50_000), ("b", 50_001)];
        assert!(is_valid(&[ensure("b", Outcome::Unknown), made("a", 50_000)], &both));
        assert!(!is_valid(&[made("a", 50_000), made("b", 50_001)], &both[..1]), "lost");
        assert!(!is_valid(&[made("b", 50_000), made("a", 50_000)], &both), "doubled");
        assert!(!is_valid(&[made("b", 50_001)], &both[1..]), "skipped");
        assert!(!is_valid(&[made("b", 50_001), made("a", 50_000)], &both), "out of order");
        assert!(!is_valid(&[ensure("a", Outcome::NotApplied)], &both[..1]), "refused, yet applied");
        assert!(
            !is_valid(&[ensure("a", Outcome::Number { uid: 50_000, created: false })], &both[..1]),
            "applied twice"
        );
    }

    #[test]
    fn a_restore_brings_back_what_was_saved_and_nothing_else() {
        let put = |value| (Ask::Put { register: 0, value }, Outcome::Done);
        let is_valid = |restore, value| {
            let get = (Ask::Get { register: 0 }, Outcome::Read { value: Some(value), index: 5 });
            let calls =
                [put(1), put(2), (Ask::Save, Outcome::Done), put(3), (Ask::Restore, restore), get];
            registers_are_linearizable(&sequence(calls)).is_ok()
        };
        assert_eq!([1, 2, 3].map(|value| is_valid(Outcome::Done, value)), [false, true, false]);
        assert_eq!([1, 2, 3].map(|value| is_valid(Outcome::Unknown, value)), [false, true, true]);
    }
}
