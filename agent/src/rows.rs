//! The node's instances, as the cluster has them.

use muster_client::{Client, Error, Instance, Reason, query};
use muster_proto::Quoted;

use crate::connection::is_outage;
use crate::difference::Difference;

pub(crate) async fn instances(client: &Client, node_id: &str) -> Result<Vec<Instance>, Error> {
    Ok(client
        .read(
            query::Instances::in_namespace("*")
                .of_node(node_id)
                .including_critical()
                .including_uninitialized(),
        )
        .await?
        .value)
}

/// Returns a line for each instance that is refused. One of those holds up no other.
pub(crate) async fn settle(client: &Client, difference: Difference) -> Result<Vec<String>, Error> {
    let refusals = store(client, difference.to_store).await?;
    delete(client, difference.to_delete).await?;
    Ok(refusals)
}

async fn store(client: &Client, rows: Vec<Instance>) -> Result<Vec<String>, Error> {
    let mut batches = vec![&rows[..]];
    let mut refusals = Vec::new();
    while let Some(batch) = batches.pop().filter(|batch| !batch.is_empty()) {
        match (client.register(batch.iter().cloned().map(Into::into)).await, batch) {
            (Ok(_), _) => tracing::info!(count = batch.len(), "registered instances"),
            (Err(error), _) if is_outage(&error) || error.reason() == Reason::VersionGate => {
                return Err(error);
            }
            (Err(error), [row]) => {
                let cause = error.message().replace("Services[0].", "").replace('\n', "; ");
                refusals.push(format!("service {}: {cause}", Quoted(&row.service_name)));
            }
            (Err(_), _) => batches.extend(batch.chunks(batch.len().div_ceil(2))),
        }
    }
    Ok(refusals)
}

async fn delete(client: &Client, rows: Vec<Instance>) -> Result<(), Error> {
    for row in rows {
        gone(client.deregister(&row.namespace, &row.id).await)?;
        tracing::info!(service = row.service_name, id = row.id, "deregistered an instance");
    }
    Ok(())
}

pub(crate) fn gone(deleted: Result<u64, Error>) -> Result<(), Error> {
    deleted
        .map(drop)
        .or_else(|error| if error.reason() == Reason::NotFound { Ok(()) } else { Err(error) })
}
