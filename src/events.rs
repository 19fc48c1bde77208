//! `muster events`

use anyhow::Result;
use muster_client::{Event, EventFilter, Subject};
use muster_server::json::Heading;

use crate::flags::HealthFlag;
use crate::output::cell;
use crate::remote::{Remote, outlast};

#[derive(clap::Args)]
#[command(after_help = "Example: muster events --topic Service:web --topic Node")]
pub(crate) struct Args {
    /// Service, Node, Identity, Key or Session, with an optional :KEY; repeat for more [default: the first three]
    #[arg(long = "topic", value_name = "TOPIC", value_parser = topic)]
    topics: Vec<String>,
    /// Of the instances; * means all
    #[arg(long, short, env = "MUSTER_NAMESPACE", default_value = "default")]
    namespace: String,
    /// The first index to show [default: the newest few that the server has]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    index: Option<u64>,
    #[command(flatten)]
    health: HealthFlag,
    /// Start, and go on, without a leader
    #[arg(long)]
    stale: bool,
}

/// The servers take any topic, as Nomad does, and a misspelt one would stay silent for ever.
fn topic(text: &str) -> Result<String, &'static str> {
    let is_known = matches!(
        text.split(':').next(),
        Some("Service" | "Node" | "Identity" | "Key" | "Session" | "*")
    );
    is_known
        .then(|| text.to_owned())
        .ok_or("expected Service, Node, Identity, Key, Session or *, with an optional :KEY")
}

pub(crate) async fn run(args: Args, remote: Remote) -> Result<()> {
    let filter =
        args.topics.into_iter().fold(EventFilter::in_namespace(args.namespace), EventFilter::topic);
    let filter = args.index.into_iter().fold(filter, |filter, first| filter.after(first - 1));
    let client = if args.stale { remote.client.stale() } else { remote.client.clone() };
    let mut events = client.events(args.health.widen(filter, EventFilter::including_critical));
    // A quiet stream shows nothing, so this tells a wrong address from a later outage.
    if !args.stale {
        client.check_health().await?;
    }
    loop {
        match events.next().await {
            Ok(mut frame) => {
                frame.events.retain(|event| match &event.subject {
                    Some(Subject::Instance(row)) => args.health.keeps(row),
                    _ => true,
                });
                if !frame.events.is_empty() {
                    let lines =
                        || frame.events.iter().map(|event| line(frame.index, event)).collect();
                    remote.show(&frame, lines)?;
                }
            }
            Err(error) => outlast(error).await?,
        }
    }
}

fn line(index: u64, event: &Event) -> String {
    let Heading { kind, key, .. } = event.into();
    let state = match &event.subject {
        Some(Subject::Instance(row)) => {
            format!("{}/{} {}", row.namespace, row.service_name, row.status().name())
        }
        Some(Subject::Node(node)) => format!("{} {}", node.name, crate::node::state(node)),
        Some(Subject::Identity(identity)) => identity.uid.to_string(),
        Some(Subject::Key(entry)) if entry.session.is_empty() => String::new(),
        Some(Subject::Key(entry)) => {
            format!("held by {}, with fence {}", entry.session, entry.fence)
        }
        Some(Subject::Session(session)) => session.name.clone(),
        _ => "changes up to here are not shown".into(),
    };
    format!("{index}  {kind}  {}  {}\n", cell(key), cell(&state))
}
