//! What the server and the agent share as long-running processes.

use std::io::{self, IsTerminal};

use tokio::sync::oneshot;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::signals::stop_requested;

#[derive(clap::Args)]
pub(crate) struct Daemon {
    /// A level, or levels by module such as info,openraft=debug
    #[arg(long, env = "MUSTER_LOG", value_name = "FILTER", default_value = "info", value_parser = log_filter)]
    log: Targets,
    /// With json, each line of the log is an object
    #[arg(long, env = "MUSTER_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// Stop when standard input closes, so that a parent leaves nothing behind even if it is killed
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

impl Daemon {
    /// Starts the log. The result resolves when the process is to stop.
    pub(crate) fn start(self) -> io::Result<impl Future<Output = ()>> {
        start_logging(self.log, self.log_format == "json");
        let signalled = stop_requested()?;
        Ok(async move {
            tokio::select! {
                () = signalled => {}
                () = stdin_closed(), if self.stop_with_stdin => {}
            }
        })
    }
}

/// A bare word that is no level would count as a module, and silence all the others.
fn log_filter(text: &str) -> Result<Targets, &'static str> {
    let is_sound = |part: &str| part.contains('=') || part.parse::<LevelFilter>().is_ok();
    let filter = text.parse().ok().filter(|_| text.split(',').all(is_sound));
    filter.ok_or("expected error, warn, info, debug or trace, and after it any MODULE=LEVEL")
}

/// A process with a dead task would keep its place in the cluster and do half its work.
pub(crate) fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        if muster_server::is_panic_handled() {
            return tracing::debug!("{panic}");
        }
        tracing::error!("stopping: {panic}");
        std::process::exit(1);
    }));
}

fn start_logging(mut filter: Targets, is_json: bool) {
    // openraft logs an error for every call to a server that is down.
    for chatty in ["openraft", "sled"] {
        if !filter.iter().any(|(target, _)| target.starts_with(chatty)) {
            filter = filter.with_target(chatty, None::<tracing::Level>);
        }
    }
    let format = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
    let format = match format.log_internal_errors(false) {
        format if is_json => format.json().flatten_event(true).boxed(),
        format => format.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(format).init();
}

async fn stdin_closed() {
    let (closed, notice) = oneshot::channel();
    // tokio's own stdin would keep the runtime from shutting down.
    std::thread::spawn(move || closed.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let _ = notice.await;
}
