//! A program on each agent's host that uses Consul's API all through a run.

use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use muster_client::{Client, query};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::agents::{Agent, CONSUL_PORT};
use super::ending::failed;
use super::fleet::Fleet;

pub(super) const SERVICE: &str = "tenant";
const EXTERNAL: &str = "external";
const INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) async fn keep_calling(fleet: Rc<Fleet>, agent: Rc<Agent>) {
    let node = format!("beside-{}", agent.host.name);
    for port in 1_u32.. {
        sleep(INTERVAL).await;
        if fleet.ending.is_cancelled() {
            return;
        }
        let put = async |path, body| call(&fleet, &agent, "PUT", path, body).await.is_ok();
        match port % 4 {
            1 => {
                agent.tenant_ports.borrow_mut().insert(Some(port));
                let check = json!({"TTL": "5s", "Status": "passing"});
                if put(
                    "agent/service/register",
                    json!({"Name": SERVICE, "Port": port, "Check": check}),
                )
                .await
                {
                    agent.tenant_ports.replace(BTreeSet::from([Some(port)]));
                    fleet.timeline().count("Registrations with an agent");
                }
            }
            2 => {
                let service = json!({"Service": EXTERNAL, "Port": port});
                put(
                    "catalog/register",
                    json!({"Node": node, "Address": "192.0.2.1", "Service": service}),
                )
                .await;
            }
            3 => _ = put("agent/check/pass/service:tenant", Value::Null).await,
            _ if port % 8 == 0 => _ = put("catalog/deregister", json!({"Node": node})).await,
            _ => _ = cached_ports(&fleet, &agent).await,
        }
    }
}

/// The cluster has what each agent has acknowledged, and each agent's cache has what the cluster has.
pub(super) async fn are_current(fleet: &Fleet, site: usize, client: &Client) -> Result<(), String> {
    let rows = client.read(query::Service::named(SERVICE).including_critical()).await;
    let rows = rows.map_err(failed)?.value.instances;
    let expected: BTreeSet<u32> = rows.iter().map(|row| row.port).collect();
    for agent in fleet.agents.iter().filter(|agent| agent.host.site == site) {
        let name = &agent.host.name;
        let port =
            rows.iter().find(|row| row.node_id == *agent.node_id.borrow()).map(|row| row.port);
        if !agent.tenant_ports.borrow().contains(&port) {
            return Err(format!(
                "{name} has the port {port:?} for {:?}",
                agent.tenant_ports.borrow()
            ));
        }
        // Without a registration, the cluster may still be at version 0.1.0.
        if port.is_some() {
            let cached = cached_ports(fleet, agent).await;
            if cached.as_ref().ok() != Some(&expected) {
                return Err(format!("the cache of {name} gives {cached:?} for {expected:?}"));
            }
        }
    }
    Ok(())
}

async fn cached_ports(fleet: &Fleet, agent: &Agent) -> io::Result<BTreeSet<u32>> {
    let path = format!("catalog/service/{SERVICE}?cached");
    let rows: Vec<Value> =
        serde_json::from_str(&call(fleet, agent, "GET", &path, Value::Null).await?)?;
    Ok(rows.iter().map(|row| row["ServicePort"].as_u64().unwrap() as u32).collect())
}

/// Returns the body of a 200.
async fn call(
    fleet: &Fleet,
    agent: &Agent,
    method: &str,
    path: &str,
    body: Value,
) -> io::Result<String> {
    let uri = format!("tcp://{}:{CONSUL_PORT}", agent.host.name).parse().unwrap();
    let body = body.to_string();
    let head = format!(
        "{method} /v1/{path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}",
        body.len()
    );
    let exchange = async {
        let mut stream = fleet.operators_platform().network.connect(uri, PATIENCE).await?;
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        match reply.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.1 200") => Ok(body.to_owned()),
            Some((_, body)) => Err(io::Error::other(body)),
            None => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    };
    timeout(PATIENCE, exchange).await?
}
