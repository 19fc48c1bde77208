//! A leader whose clock is years ahead must delete no token. Only this script has access control.

use std::time::Duration;

use muster_client::{PolicySpec, TokenSpec, query};
use tokio::time::sleep;

use super::Stage;
use crate::scenario::ending::{eventually, failed};
use crate::scenario::fleet::{Fleet, OPERATORS_SECRET};

const DAY: Duration = Duration::from_secs(86_400);
const RIGHTS_OF_ALL: &str = r#"
    namespace "*" { policy = "write" }
    identity_prefix "" { policy = "write" }
    node { policy = "write" }
"#;

/// The clients and the agents have no token, so the agents wait until they need none.
pub(super) async fn admit_everyone(fleet: &Fleet) -> Result<(), String> {
    fleet.agents.iter().for_each(|agent| agent.holds.set(1));
    let operator = fleet.client_of_region(0);
    operator.with_token("").bootstrap(Some(OPERATORS_SECRET)).await.map_err(failed)?;
    operator.put_policy(PolicySpec::new("anonymous", RIGHTS_OF_ALL)).await.map_err(failed)?;
    fleet.agents.iter().for_each(|agent| agent.holds.set(0));
    Ok(())
}

pub(super) async fn play(stage: &Stage<'_>) -> Result<(), String> {
    let operator = stage.fleet.client_of_region(0);
    for (name, days) in [("brief", 1), ("lasting", 30)] {
        let spec = TokenSpec::management().name(name).ttl(days * DAY);
        operator.create_token(spec).await.map_err(failed)?;
    }
    let tokens_are = async |expected: &[&str]| {
        let tokens = operator.read(query::Tokens::all()).await.map_err(failed)?.value;
        let expiring = tokens.iter().filter(|token| token.expiration_time_ms > 0);
        let mut names: Vec<&str> = expiring.map(|token| &*token.name).collect();
        names.sort_unstable();
        if names == expected { Ok(()) } else { Err(format!("the tokens are {names:?}")) }
    };
    let set_ahead = |server: &super::Server, span: Duration| {
        server.host.change(|conditions| conditions.clock_offset_ms = span.as_millis() as i64);
    };

    set_ahead(stage.leader, 730 * DAY);
    sleep(Duration::from_secs(3)).await;
    tokens_are(&["brief", "lasting"]).await?;

    set_ahead(stage.followers[0], 3 * DAY);
    eventually(async || tokens_are(&["lasting"]).await).await
}
