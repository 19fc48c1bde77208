//! `muster acl role`

use anyhow::Result;
use muster_client::{Role, RoleSpec, query};

use super::{Condition, Grants, identities_text};
use crate::output::table;
use crate::remote::{ReadFlags, Remote, found};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a role, or replace all that it has
    #[command(
        visible_alias = "create",
        after_help = "Example: muster acl role apply shop --policy readers --service-identity web"
    )]
    Apply {
        /// Letters, digits and dashes
        name: String,
        /// What it is for
        #[arg(long)]
        description: Option<String>,
        #[command(flatten)]
        grants: Grants,
        #[command(flatten)]
        condition: Condition,
    },
    /// List the roles
    #[command(after_help = "Example: muster acl role list")]
    List(ReadFlags),
    /// Show one role
    #[command(visible_alias = "info")]
    #[command(after_help = "Example: muster acl role show shop-team")]
    Show {
        /// The role's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a role, which its tokens lose
    #[command(after_help = "Example: muster acl role delete shop-team")]
    Delete {
        /// The role's name
        name: String,
    },
}

pub(super) async fn run(command: Command, remote: Remote) -> Result<()> {
    let named = async |name: &str| {
        remote.client.read(query::Role::named(name)).await.map(|answer| answer.value)
    };
    match command {
        Command::Apply { name, description, grants, condition } => {
            let spec = RoleSpec::new(&name)
                .id(named(&name).await?.unwrap_or_default().id)
                .description(description.unwrap_or_default());
            let spec = grants.policies.into_iter().fold(spec, RoleSpec::policy);
            let spec = grants.identities.into_iter().fold(spec, RoleSpec::service_identity);
            let role = remote
                .client
                .put_role(condition.if_index.into_iter().fold(spec, RoleSpec::if_index))
                .await?;
            remote.show(&role, || format!("applied role {name:?}\n"))
        }
        Command::List(read) => remote.list(read, query::Roles::all(), |all| listing(all)).await,
        Command::Show { name, read } => {
            remote.one(read, query::Role::named(&name), ("role", &name), |one| listing([one])).await
        }
        Command::Delete { name } => {
            let role = found(named(&name).await?, "role", &name)?;
            remote.written(
                remote.client.delete_role(&role.id).await?,
                &format!("deleted role {name:?}"),
            )
        }
    }
}

fn listing<'a>(roles: impl IntoIterator<Item = &'a Role>) -> String {
    let row = |role: &Role| {
        let Role { name, policies, service_identities, modify_index, description, .. } =
            role.clone();
        [
            name,
            policies.join(" "),
            identities_text(&service_identities),
            modify_index.to_string(),
            description,
        ]
    };
    table(
        ["ROLE", "POLICIES", "SERVICE IDENTITIES", "MODIFYINDEX", "DESCRIPTION"],
        roles.into_iter().map(row),
    )
}
