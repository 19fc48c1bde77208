//! The agents' DNS. It is asked all through a run, so that its watches meet every fault.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use muster_client::{Client, query};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::agents::{Agent, DNS_PORT};
use super::ending::failed;
use super::fleet::Fleet;

const SERVICE: &str = "web";
const INTERVAL: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn keep_asking(fleet: Rc<Fleet>, agent: Rc<Agent>) {
    loop {
        sleep(INTERVAL).await;
        let _ = resolve(&fleet, &agent).await;
    }
}

/// Each agent of the region gives exactly the addresses of the passing instances.
pub(super) async fn are_current(fleet: &Fleet, site: usize, client: &Client) -> Result<(), String> {
    // An agent's DNS needs servers of 0.2.0.
    if fleet.is_held_at_0_1(site) {
        return Ok(());
    }
    let rows = client.read(query::Service::named(SERVICE)).await.map_err(failed)?.value.instances;
    let expected: BTreeSet<String> = rows.into_iter().map(|row| row.address).collect();
    for agent in fleet.agents.iter().filter(|agent| agent.host.site == site) {
        let given = resolve(fleet, agent).await;
        if given.as_ref().ok() != Some(&expected) {
            return Err(format!("the DNS of {} gives {given:?} for {expected:?}", agent.host.name));
        }
    }
    Ok(())
}

async fn resolve(fleet: &Fleet, agent: &Agent) -> io::Result<BTreeSet<String>> {
    let mut question = Message::query();
    question.metadata.id = 1;
    let name = Name::from_ascii(format!("{SERVICE}.service.muster.")).unwrap();
    question.add_query(Query::query(name, RecordType::A));
    let question = question.to_vec().unwrap();
    let uri = format!("tcp://{}:{DNS_PORT}", agent.host.name).parse().unwrap();
    let exchange = async {
        let mut stream = fleet.operators_platform().network.connect(uri, PATIENCE).await?;
        stream.write_all(&[&(question.len() as u16).to_be_bytes(), &question[..]].concat()).await?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        let answers = Message::from_vec(&reply).unwrap().answers;
        Ok(answers.iter().map(|record| record.data.to_string()).collect())
    };
    timeout(PATIENCE, exchange).await?
}
