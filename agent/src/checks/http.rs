//! HTTP checks. The status of the answer decides, whatever becomes of its body.

use std::time::Duration;

use muster_client::CheckStatus;
use muster_proto::limits::OUTPUT_BYTES;
use tokio::time::{Instant, timeout_at};

use super::probe::{Finding, within};
use crate::http_client::{Request, Response};

/// An application whose body is not read gets a broken pipe. It is read for this long, and this far.
const BODY_PATIENCE: Duration = Duration::from_secs(1);
const BODY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HttpProbe {
    pub(super) request: Request,
    /// `None` stands for 200 to 399.
    pub(super) passing_statuses: Option<Vec<u16>>,
    pub(super) warning_statuses: Vec<u16>,
    pub(super) follows_redirects: bool,
}

impl HttpProbe {
    pub(super) async fn run(&self, limit: Duration) -> Result<Finding, String> {
        let deadline = Instant::now() + limit;
        let mut response = if self.follows_redirects {
            within(limit, self.request.send_following_redirects()).await?
        } else {
            within(limit, self.request.send()).await?
        };
        let mut start = Vec::new();
        let reading = read_body(&mut response, &mut start);
        let _ = timeout_at(deadline.min(Instant::now() + BODY_PATIENCE), reading).await;
        let status = self.judge(response.status.as_u16());
        // A healthy body often holds a time or a count, and each new output is a write.
        if status == CheckStatus::Passing {
            start.clear();
        }
        let summary = format!("answered {}", response.status);
        Ok(Finding { status, summary, detail: String::from_utf8_lossy(&start).into() })
    }

    fn judge(&self, code: u16) -> CheckStatus {
        match &self.passing_statuses {
            _ if self.warning_statuses.contains(&code) => CheckStatus::Warning,
            Some(passing) if passing.contains(&code) => CheckStatus::Passing,
            None if (200..400).contains(&code) => CheckStatus::Passing,
            _ => CheckStatus::Critical,
        }
    }
}

async fn read_body(response: &mut Response, start: &mut Vec<u8>) {
    let mut bytes = 0;
    while bytes < BODY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        start.extend(chunk.iter().take(OUTPUT_BYTES.saturating_sub(bytes)));
        bytes += chunk.len();
    }
}
