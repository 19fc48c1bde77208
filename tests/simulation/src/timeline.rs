//! The simulated time, and the record of one run: what happened, how often, and what went wrong.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display, Write as _};
use std::io::{Write, stdout};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

#[derive(Default, Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) simulated_ms: u64,
    pub(crate) counts: BTreeMap<String, u64>,
    /// The first one, which ends the run.
    pub(crate) violation: Option<String>,
}

/// One line of a server's or an agent's log.
#[derive(Default)]
pub(crate) struct LogLine {
    pub(crate) host: String,
    pub(crate) message: String,
    pub(crate) fields: BTreeMap<&'static str, String>,
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.to_owned(),
            name => drop(self.fields.insert(name, value.to_owned())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[derive(Default)]
struct Record {
    report: Report,
    /// The host whose process is running. It is `None` once that has been killed, although its code
    /// runs on to the end of the step.
    speaker: Option<String>,
    unread_lines: Vec<LogLine>,
    last_instant: i64,
    has_ended: bool,
}

/// Clones share it.
#[derive(Default, Clone)]
pub(crate) struct Timeline {
    now_ms: Arc<AtomicU64>,
    record: Arc<Mutex<Record>>,
}

impl Timeline {
    /// Takes over this process's log and its panics.
    pub(crate) fn install(&self, more_logs: Targets) {
        let ours = Targets::new().with_target("muster", Level::INFO).with_targets(more_logs);
        let subscriber = tracing_subscriber::registry().with(ours).with(self.clone());
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let timeline = self.clone();
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            print_panic(panic);
            let speaker = timeline.record.lock().speaker.clone();
            if let Some(host) = speaker {
                let cause = panic.payload_as_str().unwrap_or_default();
                timeline.violation(format!("{host} panicked: {cause}"));
            }
        }));
    }

    pub(crate) fn now_ms(&self) -> u64 {
        self.now_ms.load(Ordering::Relaxed)
    }

    pub(crate) fn advance(&self) {
        self.now_ms.fetch_add(1, Ordering::Relaxed);
    }

    /// From now on time stands still, while the history is checked.
    pub(crate) fn end(&self) {
        self.record.lock().has_ended = true;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.record.lock().has_ended
    }

    /// The time in microseconds. It rises with every call, so it orders the events of one millisecond.
    pub(crate) fn instant(&self) -> i64 {
        let mut record = self.record.lock();
        record.last_instant = (record.last_instant + 1).max(self.now_ms() as i64 * 1000);
        record.last_instant
    }

    pub(crate) fn set_speaker(&self, host: Option<&str>) {
        self.record.lock().speaker = host.map(str::to_owned);
    }

    pub(crate) fn silence(&self, host: &str) {
        self.record.lock().speaker.take_if(|speaker| speaker == host);
    }

    pub(crate) fn note(&self, who: &str, text: impl Display) {
        let now_ms = self.now_ms();
        // The reader may be `head`.
        let _ = writeln!(stdout(), "{:4}.{:03} {who:9} {text}", now_ms / 1000, now_ms % 1000);
    }

    pub(crate) fn count(&self, what: impl Display) {
        *self.record.lock().report.counts.entry(what.to_string()).or_default() += 1;
    }

    pub(crate) fn violation(&self, text: impl Display) {
        if !self.has_violation() {
            self.note("VIOLATION", &text);
            self.record.lock().report.violation = Some(text.to_string());
        }
    }

    pub(crate) fn has_violation(&self) -> bool {
        self.record.lock().report.violation.is_some()
    }

    /// The lines that have been logged since the last call.
    pub(crate) fn take_log_lines(&self) -> Vec<LogLine> {
        std::mem::take(&mut self.record.lock().unread_lines)
    }

    pub(crate) fn report(&self) -> Report {
        Report { simulated_ms: self.now_ms(), ..self.record.lock().report.clone() }
    }
}

impl<S: Subscriber> Layer<S> for Timeline {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(host) = self.record.lock().speaker.clone() else { return };
        let mut line = LogLine { host, ..LogLine::default() };
        event.record(&mut line);
        let mut text = line.message.clone();
        for (name, value) in &line.fields {
            let _ = write!(text, " {name}={value}");
        }
        self.note(&line.host, text);
        self.record.lock().unread_lines.push(line);
    }
}
