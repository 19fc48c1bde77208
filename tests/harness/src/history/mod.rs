//! Every call with its outcome, and every fault. The chaos test and the simulator both record one,
//! and put it through the same [`checks`].

mod calls;
pub mod checks;
mod keys;

use std::fmt::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use muster_client::{Client, Error};
use rand::RngExt;

pub use calls::{Ask, Call, Outcome, register_name};

const RECENT_CALLS: usize = 100;

#[derive(Default)]
struct Records {
    calls: Vec<Call>,
    notes: Vec<(i64, String)>,
    acknowledged_writes: usize,
}

/// Clones share it.
#[derive(Clone)]
pub struct History {
    clock: Arc<dyn Fn() -> i64 + Send + Sync>,
    records: Arc<Mutex<Records>>,
}

impl History {
    pub fn in_real_time() -> Self {
        let start = Instant::now();
        Self::with_clock(move || start.elapsed().as_micros() as i64)
    }

    /// `clock` gives the microseconds since the run began.
    pub fn with_clock(clock: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { clock: Arc::new(clock), records: Arc::default() }
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.records.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn now(&self) -> i64 {
        (self.clock)()
    }

    /// The like of `ask` for a register that is kept in keys. A put may become a swap of what was last read.
    pub fn on_keys(&self, ask: Ask, random: &mut impl RngExt) -> Ask {
        let Some(register) = ask.register().map(|own| own + keys::FIRST_REGISTER) else {
            return ask;
        };
        let read = |call: &Call| match call.outcome {
            Outcome::Read { value, index } if call.ask.register() == Some(register) => {
                Some((value?, index))
            }
            _ => None,
        };
        let last_read = self.records().calls.iter().rev().take(RECENT_CALLS).find_map(read);
        match (ask, last_read.filter(|_| random.random())) {
            (Ask::Put { value, .. }, Some((expected, index))) => {
                Ask::Swap { register, expected, index, value }
            }
            (Ask::Put { value, .. }, None) => Ask::Put { register, value },
            (Ask::Delete { .. }, _) => Ask::Delete { register },
            _ => Ask::Get { register },
        }
    }

    /// Makes a call and records it. Fails on an error that no fault explains.
    pub async fn perform(&self, client: &Client, ask: Ask) -> Result<Outcome, Error> {
        let began = self.now();
        let outcome = ask.perform(client).await?;
        self.record(began, ask, outcome);
        Ok(outcome)
    }

    pub fn record(&self, began: i64, ask: Ask, outcome: Outcome) {
        let (ended, mut records) = (self.now(), self.records());
        records.acknowledged_writes +=
            usize::from(matches!(outcome, Outcome::Done | Outcome::Number { .. }));
        records.calls.push(Call { began, ended, ask, outcome });
    }

    pub fn note(&self, text: String) {
        self.records().notes.push((self.now(), text));
    }

    pub fn call_count(&self) -> usize {
        self.records().calls.len()
    }

    pub fn acknowledged_writes(&self) -> usize {
        self.records().acknowledged_writes
    }

    pub fn calls(&self) -> Vec<Call> {
        self.records().calls.clone()
    }

    pub fn tally(&self) -> String {
        let calls = self.calls();
        let count = |outcome| calls.iter().filter(|call| call.outcome == outcome).count();
        let (not_applied, unknown) = (count(Outcome::NotApplied), count(Outcome::Unknown));
        format!(
            "{} operations: {not_applied} not applied, {unknown} of unknown outcome",
            calls.len()
        )
    }

    pub fn save(&self, path: &Path) {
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
