//! One server's metrics. Nothing here is global, so the servers of one process count apart.

use std::sync::Arc;

use ::metrics::{Counter, Gauge, Histogram, Key, Label, Level, Metadata, NoopRecorder, Recorder};

const METADATA: Metadata<'static> = Metadata::new("muster", Level::INFO, None);

/// Finds a metric by its name. A metric is exported from the first time that it is asked for.
#[derive(Clone)]
pub struct Metrics(Arc<dyn Recorder + Send + Sync>);

impl Metrics {
    pub fn new(recorder: impl Recorder + Send + Sync + 'static) -> Self {
        Self(Arc::new(recorder))
    }

    /// Metrics that nobody reads.
    pub fn discarded() -> Self {
        Self::new(NoopRecorder)
    }

    pub fn counter(&self, name: &'static str, labels: &[Label]) -> Counter {
        self.0.register_counter(&Key::from_parts(name, labels.iter()), &METADATA)
    }

    pub fn gauge(&self, name: &'static str, labels: &[Label]) -> Gauge {
        self.0.register_gauge(&Key::from_parts(name, labels.iter()), &METADATA)
    }

    pub fn histogram(&self, name: &'static str, labels: &[Label]) -> Histogram {
        self.0.register_histogram(&Key::from_parts(name, labels.iter()), &METADATA)
    }

    pub fn describe_gauge(&self, name: &'static str, help: &'static str) {
        self.0.describe_gauge(name.into(), None, help.into());
    }
}
