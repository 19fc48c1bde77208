//! Who waits for which topic.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use muster_fsm::Topic;
use muster_proto::Error;
use muster_proto::v1::Reason;
use parking_lot::Mutex;
use tokio::sync::watch;

const MAX_WAITERS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// A topic is here only while someone waits for it.
    topics: HashMap<Topic, Signal>,
    /// The prefixes of keys that are among `topics`, by their length.
    prefixes: BTreeMap<usize, HashSet<Arc<str>>>,
    waiters: usize,
}

impl Table {
    fn signal(&self, topic: &Topic) {
        if let Some(signal) = self.topics.get(topic) {
            signal.sender.send_replace(());
        }
        let Topic::Key(key) = topic else { return };
        for (&length, prefixes) in self.prefixes.range(..=key.len()) {
            if let Some(prefix) = key.get(..length).and_then(|start| prefixes.get(start)) {
                self.signal(&Topic::KeyPrefix(prefix.clone()));
            }
        }
    }

    fn forget(&mut self, topic: &Topic) {
        self.topics.remove(topic);
        if let Topic::KeyPrefix(prefix) = topic
            && let Some(prefixes) = self.prefixes.get_mut(&prefix.len())
            && prefixes.remove(prefix)
            && prefixes.is_empty()
        {
            self.prefixes.remove(&prefix.len());
        }
    }
}

#[derive(Default)]
struct Signal {
    sender: watch::Sender<()>,
    subscribers: usize,
}

/// Subscribe before reading the state, and no change can fall between the read and the wait.
pub(crate) struct Subscription<'a> {
    waiters: &'a Waiters,
    main: Subscribed,
    other: Option<Subscribed>,
}

struct Subscribed {
    topic: Topic,
    receiver: watch::Receiver<()>,
}

impl Waiters {
    /// Subscribes to one topic, or to two. Either way it counts as one waiter.
    pub(crate) fn subscribe(
        &self,
        topic: Topic,
        other: Option<Topic>,
    ) -> Result<Subscription<'_>, Error> {
        let mut table = self.0.lock();
        if table.waiters >= MAX_WAITERS {
            let message = format!("{MAX_WAITERS} reads are waiting on this server; try another");
            return Err(Reason::OverLimit.because(message));
        }
        table.waiters += 1;
        let mut join = |topic: Topic| {
            if let Topic::KeyPrefix(prefix) = &topic {
                table.prefixes.entry(prefix.len()).or_default().insert(prefix.clone());
            }
            let signal = table.topics.entry(topic.clone()).or_default();
            signal.subscribers += 1;
            Subscribed { topic, receiver: signal.sender.subscribe() }
        };
        Ok(Subscription { waiters: self, main: join(topic), other: other.map(join) })
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().waiters
    }

    pub(crate) fn wake(&self, topics: &[Topic]) {
        let table = self.0.lock();
        if topics.contains(&Topic::Everything) {
            // In order of topic, since the order of a hash map would differ from run to run.
            let all: BTreeMap<&Topic, &Signal> = table.topics.iter().collect();
            for signal in all.values() {
                signal.sender.send_replace(());
            }
        } else if table.waiters > 0 {
            topics.iter().for_each(|topic| table.signal(topic));
        }
    }
}

impl Subscription<'_> {
    /// Resolves if a topic was woken since the subscription or since the last call.
    pub(crate) async fn woken(&mut self) {
        // The sender lives as long as any subscription to it.
        let main = self.main.receiver.changed();
        let _ = match &mut self.other {
            Some(other) => tokio::select! {
                woken = main => woken,
                woken = other.receiver.changed() => woken,
            },
            None => main.await,
        };
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut table = self.waiters.0.lock();
        table.waiters -= 1;
        for Subscribed { topic, .. } in self.other.iter().chain([&self.main]) {
            match table.topics.get_mut(topic) {
                Some(signal) if signal.subscribers > 1 => signal.subscribers -= 1,
                _ => table.forget(topic),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn wakes_only_its_topic_and_forgets_those_who_left() {
        let waiters = Waiters::default();
        let mut staying = waiters.subscribe(Topic::Nodes, Some(Topic::Rights)).unwrap();
        drop(waiters.subscribe(Topic::Nodes, None));
        waiters.wake(&[Topic::Services]);
        assert_eq!(staying.woken().now_or_never(), None);
        waiters.wake(&[Topic::Nodes]);
        assert_eq!(staying.woken().now_or_never(), Some(()));
        drop(staying);
        assert!(waiters.0.lock().topics.is_empty());
    }

    #[test]
    fn a_key_wakes_each_of_its_prefixes() {
        let waiters = Waiters::default();
        let subscribe =
            |prefix: &str| waiters.subscribe(Topic::KeyPrefix(prefix.into()), None).unwrap();
        let mut all = ["", "é", "é/a", "e", "é/b", "é/ab"].map(subscribe);
        waiters.wake(&[Topic::Key("é/a".into())]);
        let woken = all.each_mut().map(|own| own.woken().now_or_never().is_some());
        assert_eq!(woken, [true, true, true, false, false, false]);
        drop(all);
        assert!(waiters.0.lock().prefixes.is_empty());
    }

    #[test]
    fn refuses_past_the_limit_until_one_leaves() {
        let waiters = Waiters::default();
        let mut all: Vec<_> =
            (0..MAX_WAITERS).map(|_| waiters.subscribe(Topic::Nodes, None).unwrap()).collect();
        assert_eq!(
            waiters.subscribe(Topic::Services, None).err().unwrap().reason(),
            Reason::OverLimit
        );
        all.pop();
        assert!(waiters.subscribe(Topic::Services, None).is_ok());
    }
}
