//! Health checks: one probe, repeated, and the thresholds that turn its results into a verdict.

use std::convert::Infallible;
use std::time::Duration;

use muster_proto::limits::{CHECK_PERIOD, FAILURE_BYTES};
use muster_proto::{one_line, root_cause};
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use crate::http_client::{HttpClient, public};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
/// One lost packet takes no instance out.
const DEFAULT_FAILURES: u8 = 2;

/// Equal checks run once, and keep their verdict through a reload.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Check {
    pub(crate) probe: Probe,
    pub(crate) interval: Duration,
    pub(crate) timeout: Duration,
    /// How many in a row it takes to fail, and to pass.
    pub(crate) failures: u8,
    pub(crate) successes: u8,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Probe {
    Tcp(String),
    Http(HttpClient, Url),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Verdict {
    /// Neither threshold has been reached yet.
    #[default]
    Unknown,
    Passing,
    /// Keeps its first cause, so that a changing message causes no writes.
    Failing(String),
}

impl Verdict {
    /// The first failure, or else whether all have passed. `None` is a check that has not begun.
    pub(crate) fn of_all<'a>(verdicts: impl Iterator<Item = Option<&'a Self>>) -> Self {
        let mut all = Self::Passing;
        for verdict in verdicts {
            match verdict {
                Some(Self::Passing) => {}
                Some(failing @ Self::Failing(_)) => return failing.clone(),
                Some(Self::Unknown) | None => all = Self::Unknown,
            }
        }
        all
    }
}

impl Probe {
    fn target(&self) -> String {
        match self {
            Self::Tcp(address) => format!("tcp {address}"),
            Self::Http(_, url) => public(url),
        }
    }

    async fn send(&self) -> Result<(), String> {
        match self {
            Self::Tcp(address) => {
                TcpStream::connect(address).await.map(drop).map_err(|error| error.to_string())
            }
            Self::Http(web, url) => {
                let sent = web.client.get(url.clone()).send().await;
                match sent.map_err(|error| root_cause(&error.without_url()))?.status() {
                    status if status.is_success() || status.is_redirection() => Ok(()),
                    status => Err(format!("answered {status}")),
                }
            }
        }
    }
}

impl Check {
    /// What is not given has its default.
    pub(crate) fn new(
        probe: Probe,
        interval: Option<Duration>,
        timeout: Option<Duration>,
        failures: Option<u8>,
        successes: Option<u8>,
    ) -> Self {
        let bounded = |period: Duration| period.clamp(*CHECK_PERIOD.start(), *CHECK_PERIOD.end());
        Self {
            probe,
            interval: interval.map_or(DEFAULT_INTERVAL, bounded),
            timeout: timeout.map_or(DEFAULT_TIMEOUT, bounded),
            failures: failures.unwrap_or(DEFAULT_FAILURES),
            successes: successes.unwrap_or(1),
        }
    }

    /// Calls `report` with each change of verdict.
    pub(crate) async fn keep_running(&self, report: impl Fn(&Verdict)) -> Infallible {
        let mut streak = Streak::default();
        loop {
            let started = Instant::now();
            if let Some(verdict) = streak.count(self.once().await, self.successes, self.failures) {
                match verdict {
                    Verdict::Failing(cause) => tracing::warn!("a check fails: {cause}"),
                    _ => tracing::info!("a check passes: {}", self.probe.target()),
                }
                report(verdict);
            }
            // The jitter moves a host's checks apart.
            sleep_until(started + self.interval.mul_f64(rand::random_range(0.9..=1.0))).await;
        }
    }

    /// The error is fit to be an instance's failure.
    async fn once(&self) -> Result<(), String> {
        let late = |_| Err(format!("no answer within {:?}", self.timeout));
        timeout(self.timeout, self.probe.send()).await.unwrap_or_else(late).map_err(|cause| {
            one_line(format_args!("{}: {cause}", self.probe.target()), FAILURE_BYTES)
        })
    }
}

#[derive(Default)]
struct Streak {
    verdict: Verdict,
    last_passed: bool,
    in_a_row: u8,
}

impl Streak {
    /// Returns the verdict if this result changes it.
    fn count(
        &mut self,
        result: Result<(), String>,
        successes: u8,
        failures: u8,
    ) -> Option<&Verdict> {
        self.in_a_row =
            if self.last_passed == result.is_ok() { self.in_a_row.saturating_add(1) } else { 1 };
        self.last_passed = result.is_ok();
        self.verdict = match (result, &self.verdict) {
            (Ok(()), Verdict::Passing) | (Err(_), Verdict::Failing(_)) => return None,
            (Ok(()), _) if self.in_a_row >= successes => Verdict::Passing,
            (Err(cause), _) if self.in_a_row >= failures => Verdict::Failing(cause),
            _ => return None,
        };
        Some(&self.verdict)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::http_client::{HttpClients, Trust};

    #[test]
    fn only_a_run_as_long_as_the_threshold_changes_the_verdict() {
        let (results, changes) = ("+-++--+----+++", "...P.....F..P.");
        let mut streak = Streak::default();
        let seen = results.chars().map(|result| {
            match streak.count(if result == '+' { Ok(()) } else { Err("no".into()) }, 2, 3) {
                None => '.',
                Some(Verdict::Passing) => 'P',
                Some(_) => 'F',
            }
        });
        assert_eq!(seen.collect::<String>(), changes);
    }

    /// The result of an HTTP check against a server that sends `answer` and then stays silent.
    async fn against(answer: &str, timeout: Duration) -> Result<(), String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = format!("http://user:hidden@{address}/health?key=hidden").parse().unwrap();
        let probe = Probe::Http(HttpClients::default().get(Trust::Nobody).unwrap(), url);
        let check = Check { probe, interval: timeout, timeout, failures: 1, successes: 1 };
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            stream.write_all(answer.as_bytes()).await.unwrap();
            std::future::pending().await
        };
        let result = tokio::select! { result = check.once() => result, never = serve => never };
        result.map_err(|failure| failure.replace(&address, "HOST"))
    }

    #[tokio::test]
    async fn an_http_check_goes_by_the_status_and_its_failure_shows_no_secret() {
        let long = Duration::from_secs(60);
        assert_eq!(
            against("HTTP/1.1 200 OK\r\ncontent-length: 999999\r\n\r\n", long).await,
            Ok(())
        );
        assert_eq!(
            against("HTTP/1.1 302 Found\r\nlocation: http://127.0.0.1:1/\r\n\r\n", long).await,
            Ok(())
        );
        assert_eq!(
            against("HTTP/1.1 503 \r\n\r\n", long).await.unwrap_err(),
            "http://HOST/health: answered 503 Service Unavailable"
        );
        assert!(!against("SSH-2.0\r\n", long).await.unwrap_err().contains("hidden"));
        assert_eq!(
            against("", Duration::from_millis(100)).await.unwrap_err(),
            "http://HOST/health: no answer within 100ms"
        );
    }
}
