//! Registers that are kept in keys. Each has its value in two keys, which only transactions write, so a
//! transaction that is half applied shows as a value that nobody wrote.

use muster_client::{Client, Error, KeyOperation, KeyValue, KeyVerb, Reason, query};

use super::calls::{Ask, Outcome, register_name};

/// The registers from this number on are kept in keys.
pub(super) const FIRST_REGISTER: u64 = 1_000_000_000;
const TORN: u32 = u32::MAX;

pub(super) async fn send(ask: &Ask, register: u64, client: &Client) -> Result<Outcome, Error> {
    let prefix = format!("{}/", register_name(register));
    let on = |verb, name| KeyOperation::new(verb, format!("{prefix}{name}"));
    let (operations, if_failed) = match *ask {
        Ask::Put { value, .. } => {
            (["a", "b"].map(|name| on(KeyVerb::Set, name).with_value(value.to_string())), None)
        }
        // The condition comes last, so that its failure has something to undo.
        Ask::Swap { index, value, .. } => {
            let operations = [on(KeyVerb::Set, "b"), on(KeyVerb::Cas, "a").with_index(index)];
            (operations.map(|own| own.with_value(value.to_string())), Some(Outcome::Missing))
        }
        Ask::Delete { .. } => {
            ([on(KeyVerb::Get, "a"), on(KeyVerb::DeleteTree, "")], Some(Outcome::Missing))
        }
        _ => return read(register, &prefix, client).await,
    };
    match client.transact(operations).await {
        Ok(_) => Ok(Outcome::Done),
        Err(error) => if_failed.filter(|_| error.reason() == Reason::Conflict).ok_or(error),
    }
}

/// The registers take turns with the three ways to read.
async fn read(register: u64, prefix: &str, client: &Client) -> Result<Outcome, Error> {
    let (entries, index) = match register % 3 {
        0 => {
            let answer = client.read(query::Key::named(format!("{prefix}a"))).await?;
            (answer.value.into_iter().flat_map(|own| [own.clone(), own]).collect(), answer.index)
        }
        1 => client
            .read(query::Keys::starting_with(prefix))
            .await
            .map(|own| (own.value, own.index))?,
        _ => match client.transact([KeyOperation::new(KeyVerb::GetTree, prefix)]).await {
            Ok(read) => (read.results, read.index),
            // It has changed nothing, whatever became of it.
            Err(error) if error.reason() == Reason::OutcomeUnknown => {
                return Ok(Outcome::NotApplied);
            }
            Err(error) => return Err(error),
        },
    };
    let number = |entry: &KeyValue| str::from_utf8(&entry.value).unwrap().parse().unwrap();
    Ok(match &entries[..] {
        [] => Outcome::Read { value: None, index },
        [a, b] if a.value == b.value => {
            Outcome::Read { value: Some(number(a)), index: a.modify_index }
        }
        _ => Outcome::Read { value: Some(TORN), index },
    })
}
