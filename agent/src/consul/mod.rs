//! Fingerprints of the Consul agents on this host.

mod facts;

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

pub(crate) use facts::{DEFAULT_CLUSTER, Facts};

use crate::address;
use crate::http_client::{Request, public};

const PROBE_INTERVAL: Duration = Duration::from_secs(15);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_BYTES: usize = 1 << 20;

pub(crate) struct Consul {
    pub(crate) name: String,
    /// It has the address of the API, and any token.
    pub(crate) request: Request,
}

impl Consul {
    /// It ends at the first answer, so that an outage of Consul causes no storm of node updates.
    pub(crate) async fn probe_until_answered(&self, report: impl Fn(Facts)) {
        let name = &self.name;
        let mut is_reported = false;
        let answer = loop {
            let late = |_| Err(format!("no answer within {PROBE_TIMEOUT:?}"));
            match timeout(PROBE_TIMEOUT, self.ask()).await.unwrap_or_else(late) {
                Ok(answer) => break answer,
                Err(cause) if !std::mem::replace(&mut is_reported, true) => {
                    let address = public(&self.request.url);
                    tracing::warn!(
                        name,
                        address,
                        cause,
                        "cannot read Consul; trying every {PROBE_INTERVAL:?}"
                    );
                    report(Facts::default());
                }
                Err(_) => {}
            }
            tokio::time::sleep(PROBE_INTERVAL).await;
        };
        let own_address = address::private_else_public(&address::of_interfaces());
        let (facts, warnings) =
            Facts::read(name, &answer, self.request.url.scheme() == "https", own_address);
        for warning in warnings.iter() {
            tracing::warn!(name, "in Consul's answer, {warning}");
        }
        tracing::info!(name, "found Consul");
        report(facts);
    }

    async fn ask(&self) -> Result<Value, String> {
        let mut request = self.request.clone();
        let base = self.request.url.path().trim_end_matches('/');
        request.url.set_path(&format!("{base}/v1/agent/self"));
        let mut response = request.send().await?;
        let mut body = Vec::new();
        if !response.status.is_success() {
            return Err(format!("it answered {}", response.status));
        }
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > ANSWER_BYTES {
                return Err(format!("its answer is larger than {ANSWER_BYTES} bytes"));
            }
        }
        serde_json::from_slice(&body)
            .ok()
            .filter(Value::is_object)
            .ok_or("its answer is no JSON object".into())
    }
}
