//! One look at whether something works.

use std::time::Duration;

use muster_client::CheckStatus;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::command::CommandProbe;
use super::grpc::GrpcProbe;
use super::http::HttpProbe;
use super::verdict::CheckState;
use crate::http_client::public;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Probe {
    Tcp(String),
    Http(Box<HttpProbe>),
    Grpc(GrpcProbe),
    Command(CommandProbe),
}

/// What a probe has found.
pub(super) struct Finding {
    pub(super) status: CheckStatus,
    /// A few words that follow the name of the target.
    pub(super) summary: String,
    /// What the target itself has said.
    pub(super) detail: String,
}

impl Finding {
    pub(super) fn new(status: CheckStatus, summary: impl Into<String>) -> Self {
        Self { status, summary: summary.into(), detail: String::new() }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(format!("no answer within {limit:?}")))
}

impl Probe {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Tcp(_) => "tcp",
            Self::Http(_) => "http",
            Self::Grpc(_) => "grpc",
            Self::Command(_) => "command",
        }
    }

    /// It leaves out a URL's query and a command's arguments, which may hold a secret.
    pub(super) fn target(&self) -> String {
        match self {
            Self::Tcp(address) => format!("tcp {address}"),
            Self::Http(probe) => public(&probe.request.url),
            Self::Grpc(probe) if probe.service.is_empty() => format!("grpc {}", probe.address),
            Self::Grpc(probe) => format!("grpc {}/{}", probe.address, probe.service),
            Self::Command(probe) => probe.program.clone(),
        }
    }

    pub(super) fn open_files(&self) -> u32 {
        if matches!(self, Self::Command(_)) { 4 } else { 1 }
    }

    pub(super) async fn once(&self, limit: Duration) -> CheckState {
        // These are boxed, so that a check which waits for its next turn takes little memory.
        let found = match self {
            Self::Tcp(address) => within(limit, connect(address)).await,
            Self::Http(probe) => Box::pin(probe.run(limit)).await,
            Self::Grpc(probe) => Box::pin(within(limit, probe.run())).await,
            Self::Command(probe) => Box::pin(probe.run(limit)).await,
        };
        let Finding { status, summary, detail } =
            found.unwrap_or_else(|cause| Finding::new(CheckStatus::Critical, cause));
        let summary = format!("{}: {summary}", self.target());
        match (self, detail.lines().find(|line| !line.trim().is_empty())) {
            (Self::Command(_), Some(first_line)) => {
                CheckState::new(status, &format!("{summary}: {first_line}"), &detail)
            }
            _ => CheckState::new(status, &summary, &format!("{summary}\n{detail}")),
        }
    }
}

async fn connect(address: &str) -> Result<Finding, String> {
    TcpStream::connect(address).await.map_err(|error| error.to_string())?;
    Ok(Finding::new(CheckStatus::Passing, "connected"))
}
