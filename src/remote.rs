//! What the commands that call a cluster share: finding it, reading, watching and printing.

use std::time::Duration;

use anyhow::Result;
use muster_client::query::Query;
use muster_client::{Client, Reason};
use muster_proto::parse_duration;
use muster_proto::v1::WriteResponse;
use muster_server::json::ToJson;
use sha2::{Digest, Sha256};

use crate::output::{print, remark};
use crate::tls::TlsFlags;

/// A group of commands, and the flags that all of them take.
#[derive(clap::Args)]
pub(crate) struct Group<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
struct Flags {
    /// The servers' rpc addresses, comma-separated
    #[arg(
        long,
        global = true,
        env = "MUSTER_ADDR",
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    #[arg(default_value = "127.0.0.1:7647")]
    addr: Vec<String>,
    /// Have the servers forward to this region [default: their own]
    #[arg(long, global = true, env = "MUSTER_REGION", value_name = "NAME")]
    region: Option<String>,
    /// The secret of a token or a node
    #[arg(long, global = true, env = "MUSTER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    tls: TlsFlags,
    /// Stop retrying after this long, at most 30s
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
    /// A write that is run again with the same id applies once
    #[arg(long, global = true, value_name = "ID")]
    request_id: Option<String>,
    /// Print JSON, as the HTTP API does
    #[arg(long, global = true)]
    json: bool,
}

impl<A: clap::Args> Group<A> {
    pub(crate) async fn run(
        self,
        command: impl AsyncFnOnce(A, Remote) -> Result<()>,
    ) -> Result<()> {
        let Flags { addr, region, token, tls, timeout, request_id, json } = self.flags;
        let addresses = addr.iter().filter(|address| !address.trim().is_empty());
        let mut client = match tls.for_client()? {
            Some(tls) => Client::secure(addresses, &tls),
            None => Client::new(addresses),
        }?
        .with_timeout(timeout);
        let token = token.filter(|token| !token.is_empty());
        if let Some(token) = &token {
            client = client.with_token(token);
        }
        if let Some(region) = region.filter(|region| !region.is_empty()) {
            client = client.with_region(&region);
        }
        if let Some(id) = &request_id {
            client = client.with_request_id(id);
        }
        command(self.args, Remote { client, json, token, request_id }).await
    }
}

#[derive(clap::Args)]
pub(crate) struct ReadFlags {
    /// Keep running, and print again after each change
    #[arg(long)]
    watch: bool,
    /// Accept an answer that may be old, and needs no leader
    #[arg(long)]
    stale: bool,
}

pub(crate) struct Remote {
    pub(crate) client: Client,
    json: bool,
    token: Option<String>,
    request_id: Option<String>,
}

impl Remote {
    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    pub(crate) fn has_request_id(&self) -> bool {
        self.request_id.is_some()
    }

    /// A new secret that is the same whenever this caller gives this request id, so that a second run
    /// repeats the first one's request. Without the caller's own secret it could be guessed.
    pub(crate) fn repeatable_secret(&self) -> Option<String> {
        let id = self.request_id.as_ref().filter(|id| !id.trim().is_empty())?;
        // The log holds other hashes of the same two texts, which the label keeps apart from this one.
        let digest = Sha256::new()
            .chain_update("muster token secret\0")
            .chain_update(self.token.as_ref()?)
            .chain_update([0])
            .chain_update(id)
            .finalize();
        Some(uuid::Builder::from_random_bytes(*digest.first_chunk()?).into_uuid().to_string())
    }

    /// For one of a command's several writes, which cannot share a request id.
    pub(crate) fn client_for(&self, part: &str) -> Client {
        let id = self.request_id.as_ref().filter(|id| !id.trim().is_empty());
        id.map_or_else(
            || self.client.clone(),
            |id| self.client.with_request_id(&format!("{id}/{part}")),
        )
    }

    /// A value in the form that was asked for. JSON takes one line, so that a watch is JSON Lines.
    pub(crate) fn render(
        &self,
        value: &impl ToJson,
        for_people: impl FnOnce() -> String,
    ) -> Result<String> {
        Ok(if self.json { serde_json::to_string(&value.to_json())? + "\n" } else { for_people() })
    }

    pub(crate) fn show(
        &self,
        value: &impl ToJson,
        for_people: impl FnOnce() -> String,
    ) -> Result<()> {
        Ok(print(&self.render(value, for_people)?)?)
    }

    pub(crate) fn written(&self, index: u64, what: &str) -> Result<()> {
        self.show(&WriteResponse { index }, || format!("{what}\n"))
    }

    pub(crate) fn reader(&self, flags: &ReadFlags) -> Client {
        if flags.stale { self.client.stale() } else { self.client.clone() }
    }

    pub(crate) async fn list<Q: Query<Value: ToJson>>(
        &self,
        flags: ReadFlags,
        query: Q,
        for_people: impl Fn(&Q::Value) -> String,
    ) -> Result<()> {
        self.read(flags, query, |all| self.render(&all, || for_people(&all))).await
    }

    /// `kind` and `name` are for the error if there is none.
    pub(crate) async fn one<T: ToJson>(
        &self,
        flags: ReadFlags,
        query: impl Query<Value = Option<T>>,
        (kind, name): (&str, &str),
        for_people: impl Fn(&T) -> String,
    ) -> Result<()> {
        let render =
            |one| found(one, kind, name).and_then(|one| self.render(&one, || for_people(&one)));
        self.read(flags, query, render).await
    }

    /// Prints a query's answer once or, with `--watch`, each time that its text changes.
    pub(crate) async fn read<Q: Query>(
        &self,
        flags: ReadFlags,
        query: Q,
        render: impl Fn(Q::Value) -> Result<String>,
    ) -> Result<()> {
        let client = self.reader(&flags);
        let warn_if_cut_off = |known_leader: bool, last_contact: Duration| {
            if !known_leader {
                remark(&format!(
                    "warning: this server has had no leader for {}s",
                    last_contact.as_secs()
                ));
            }
        };
        if !flags.watch {
            let answer = client.read(query).await?;
            warn_if_cut_off(answer.known_leader, answer.last_contact);
            return Ok(print(&render(answer.value)?)?);
        }
        let mut watch = client.watch(query);
        let mut shown = None;
        loop {
            let answer = match watch.next().await {
                Ok(answer) => answer,
                Err(error) if shown.is_some() => {
                    outlast(error).await?;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            warn_if_cut_off(answer.known_leader, answer.last_contact);
            let absent = |error| if self.json { "null\n".into() } else { format!("{error}\n") };
            let text = render(answer.value).unwrap_or_else(absent);
            if shown.as_ref() != Some(&text) {
                let gap = if shown.is_some() && !self.json { "\n" } else { "" };
                print(&format!("{gap}{text}"))?;
                shown = Some(text);
            }
        }
    }
}

/// A stream that once worked is meant to outlast an outage. Any other error is returned.
pub(crate) async fn outlast(error: muster_client::Error) -> Result<()> {
    if !matches!(error.reason(), Reason::NotApplied | Reason::OverLimit) {
        return Err(error.into());
    }
    remark(&format!("warning: {error}; still trying"));
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(())
}

pub(crate) fn found<T>(value: Option<T>, kind: &str, name: &str) -> Result<T> {
    Ok(value.ok_or_else(|| Reason::NotFound.because(format!("there is no {kind} {name:?}")))?)
}
