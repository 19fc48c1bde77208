use std::fmt::Display;
use std::io;
use std::path::Path;

use tokio::sync::watch;

/// The first reason why this server must stop, in the words of the code that met it.
///
/// openraft reports a failure late, deep in its own error chain, and only if it sees it at all.
#[derive(Clone, Default)]
pub(crate) struct Fault(watch::Sender<Option<String>>);

impl Fault {
    pub(crate) fn raise(&self, reason: impl Display) {
        self.0.send_if_modified(|first| {
            let is_first = first.is_none();
            if is_first {
                *first = Some(reason.to_string());
            }
            is_first
        });
    }

    /// Raises an I/O error in `dir`, or a machine's refusal of what is too new for it.
    pub(crate) fn raise_io(&self, dir: &Path, error: &io::Error) {
        match error.kind() {
            io::ErrorKind::Unsupported => self.raise(error),
            _ => self.raise(format_args!(
                "cannot use {}: {error}; make room or mend the disk, then start this server again",
                dir.display()
            )),
        }
    }

    pub(crate) fn reason(&self) -> Option<String> {
        self.0.borrow().clone()
    }

    pub(crate) async fn raised(&self) -> String {
        let _ = self.0.subscribe().wait_for(Option::is_some).await.map(drop);
        self.reason().unwrap_or_default()
    }
}
