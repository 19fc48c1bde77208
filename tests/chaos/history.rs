//! Every call with its outcome, and every fault.

use std::fmt::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

/// A register is a service of one instance, and its value is in that instance's metadata.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Ask {
    Put { register: u64, value: u32 },
    Delete { register: u64 },
    Get { register: u64 },
    Ensure { name: String },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Outcome {
    Done,
    /// A delete found nothing.
    Missing,
    Read {
        value: Option<u32>,
        index: u64,
    },
    Number {
        uid: u32,
        created: bool,
    },
    NotApplied,
    Unknown,
}

#[derive(Debug, Clone)]
pub(crate) struct Call {
    /// Microseconds into the run.
    pub(crate) began: i64,
    pub(crate) ended: i64,
    pub(crate) ask: Ask,
    pub(crate) outcome: Outcome,
}

#[derive(Default)]
struct Records {
    calls: Vec<Call>,
    notes: Vec<(i64, String)>,
    acknowledged_writes: usize,
}

#[derive(Clone)]
pub(crate) struct History {
    start: Instant,
    records: Arc<Mutex<Records>>,
}

impl History {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), records: Arc::default() }
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(crate) fn now(&self) -> i64 {
        self.start.elapsed().as_micros() as i64
    }

    pub(crate) fn record(&self, began: i64, ask: Ask, outcome: Outcome) {
        let (ended, mut records) = (self.now(), self.records());
        records.acknowledged_writes +=
            usize::from(matches!(outcome, Outcome::Done | Outcome::Number { .. }));
        records.calls.push(Call { began, ended, ask, outcome });
    }

    pub(crate) fn note(&self, text: String) {
        self.records().notes.push((self.now(), text));
    }

    pub(crate) fn len(&self) -> usize {
        self.records().calls.len()
    }

    pub(crate) fn acknowledged_writes(&self) -> usize {
        self.records().acknowledged_writes
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.records().calls.clone()
    }

    pub(crate) fn tally(&self) -> String {
        let calls = self.calls();
        let count = |outcome| calls.iter().filter(|call| call.outcome == outcome).count();
        let (not_applied, unknown) = (count(Outcome::NotApplied), count(Outcome::Unknown));
        format!(
            "{} operations: {not_applied} not applied, {unknown} of unknown outcome",
            calls.len()
        )
    }

    pub(crate) fn save(&self, path: &Path) {
        let mut lines = self.records().notes.clone();
        lines.extend(
            self.calls()
                .iter()
                .map(|c| (c.began, format!("to {} {:?} {:?}", c.ended, c.ask, c.outcome))),
        );
        lines.sort();
        let mut text = String::new();
        lines.iter().for_each(|(at, line)| _ = writeln!(text, "{at} {line}"));
        std::fs::write(path, text).unwrap();
    }
}
