//! `muster doctor`

use std::sync::Arc;

use anyhow::Result;
use muster_client::query::{self, Query};
use muster_client::{Client, Error, Reason};
use muster_server::doctor::{Evidence, Finding, HELD_EXAMINED, Severity};

use crate::exit::Quietly;
use crate::output::cell;
use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) async fn run(_: Args, remote: Remote) -> Result<()> {
    let findings = gather(&remote.client).await?.findings();
    remote.show(&findings, || report(&findings))?;
    if findings.iter().any(|finding| finding.severity == Severity::Problem) {
        return Err(Quietly(Reason::Conflict).into());
    }
    Ok(())
}

async fn gather(client: &Client) -> Result<Evidence, Error> {
    let status = client.status().await?;
    if !status.servers.iter().any(|server| server.leader) {
        return Ok(Evidence::of_servers_alone(status, "there is no leader".into()));
    }
    Ok(match read_state(client).await {
        Ok(evidence) => Evidence { status: Some(status), ..evidence },
        Err(error) => Evidence::of_servers_alone(status, error.to_string()),
    })
}

async fn read_state(client: &Client) -> Result<Evidence, Error> {
    let (pools, nodes, services, assignments, folders, held) = tokio::try_join!(
        read(client, query::Pools::all()),
        read(client, query::Nodes::all()),
        read(client, query::Services::in_namespace("*").including_critical()),
        read(client, query::Assignments::all()),
        read(client, query::Folders::all()),
        read(client, query::Held::all().limit(HELD_EXAMINED)),
    )?;
    // The services and the assignments come back empty, and are not denied, if the token may read none.
    let sees_services = services.as_ref().is_some_and(|all| !all.is_empty())
        || read(client, query::Services::in_namespace("default")).await?.is_some();
    let sees_modules = read(client, query::Modules::all()).await?.is_some();
    let mut evidence = Evidence {
        pools,
        nodes: nodes.map(|all| all.into_iter().map(Arc::new).collect()),
        services: services.filter(|_| sees_services),
        assignments: assignments.filter(|_| sees_modules),
        folders,
        held,
        ..Evidence::default()
    };
    for request in evidence.requests_for_examples() {
        let query = query::Service::named(request.name).namespace(request.namespace);
        let query = query.filter(request.filter).per_page(1).including_critical();
        let page = read(client, query).await?;
        evidence.critical_instances.extend(page.into_iter().flat_map(|page| page.instances));
    }
    Ok(evidence)
}

/// `None` if the token may not read it.
async fn read<Q: Query>(client: &Client, query: Q) -> Result<Option<Q::Value>, Error> {
    match client.read(query).await {
        Err(error) if error.reason() == Reason::Denied => Ok(None),
        answer => Ok(Some(answer?.value)),
    }
}

fn report(findings: &[Finding]) -> String {
    if findings.is_empty() {
        return "Nothing is wrong with the servers, their certificates, clocks, backups and DNS, or with the \
                pools, nodes, modules and services.\n"
            .into();
    }
    let paragraph = |Finding { severity, summary, remedy, .. }: &Finding| {
        format!("{}: {}\n    {}\n", severity.name(), cell(summary), cell(remedy))
    };
    findings.iter().map(paragraph).collect::<Vec<_>>().join("\n")
}
