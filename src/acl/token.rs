//! `muster acl token`

use std::time::Duration;

use anyhow::Result;
use muster_client::{IssuedToken, Reason, Token, TokenSpec, query};
use muster_proto::v1::PutTokenResponse;
use muster_server::json::time_text;

use super::{Condition, Grants, NewSecret, identities_text};
use crate::output::{fields, print, table};
use crate::remote::{ReadFlags, Remote};
use crate::values::within;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a token, and print its secret, which is shown only once
    #[command(
        after_help = "Example: muster acl token create --name shop --service-identity web --ttl 720h"
    )]
    Create {
        #[command(flatten)]
        described: Described,
        /// It expires after this long [default: never]
        #[arg(long, value_name = "DURATION", value_parser = within(Duration::from_secs(1)..=Duration::from_secs(876_000 * 3600)))]
        ttl: Option<Duration>,
        /// Have it count in every region, and not only in this one
        #[arg(long)]
        global: bool,
        #[command(flatten)]
        new: NewSecret,
    },
    /// Replace all of a token's rights with those that are given. Its secret and expiry stay
    #[command(after_help = "Example: muster acl token update ACCESSOR --policy shop")]
    Update {
        /// The token's accessor
        accessor: String,
        #[command(flatten)]
        described: Described,
        #[command(flatten)]
        condition: Condition,
    },
    /// List the tokens
    #[command(after_help = "Example: muster acl token list")]
    List(ReadFlags),
    /// Show one token
    #[command(visible_aliases = ["info", "self"])]
    #[command(after_help = "Example: muster acl token show")]
    Show {
        /// The token's accessor [default: the token that is presented]
        accessor: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a token, which ends its watches too
    #[command(after_help = "Example: muster acl token delete ACCESSOR")]
    Delete {
        /// The token's accessor
        accessor: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Described {
    /// For people
    #[arg(long)]
    name: Option<String>,
    /// A management token may do everything [default: client]
    #[arg(long = "type", value_name = "TYPE", value_parser = ["client", "management"])]
    kind: Option<String>,
    /// A role's name; repeat for more
    #[arg(long = "role", value_name = "NAME", value_delimiter = ',')]
    roles: Vec<String>,
    #[command(flatten)]
    grants: Grants,
}

impl Described {
    fn has_no_rights(&self) -> bool {
        self.kind.is_none()
            && self.roles.is_empty()
            && self.grants.policies.is_empty()
            && self.grants.identities.is_empty()
    }

    fn into_spec(self) -> TokenSpec {
        let spec = if self.kind.as_deref() == Some("management") {
            TokenSpec::management()
        } else {
            TokenSpec::client()
        };
        let spec =
            self.roles.into_iter().fold(spec.name(self.name.unwrap_or_default()), TokenSpec::role);
        let spec = self.grants.policies.into_iter().fold(spec, TokenSpec::policy);
        self.grants.identities.into_iter().fold(spec, TokenSpec::service_identity)
    }

    /// A new name alone must not take every right away.
    fn over(self, old: &Token) -> Self {
        let name = self.name.clone().or(Some(old.name.clone()));
        if !self.has_no_rights() {
            return Self { name, ..self };
        }
        let grants =
            Grants { policies: old.policies.clone(), identities: old.service_identities.clone() };
        Self { name, kind: Some(kind(old).into()), roles: role_names(old), grants }
    }
}

pub(super) async fn run(command: Command, remote: Remote) -> Result<()> {
    match command {
        Command::Create { described, ttl, global, new } => {
            warn_of_missing(&remote, &described.grants.policies).await;
            let spec = described
                .into_spec()
                .ttl(ttl.unwrap_or_default())
                .secret(new.chosen()?.or_else(|| remote.repeatable_secret()).unwrap_or_default());
            show_issued(
                &remote,
                remote.client.create_token(if global { spec.global() } else { spec }).await?,
                &new,
            )
        }
        Command::Update { accessor, described, condition } => {
            warn_of_missing(&remote, &described.grants.policies).await;
            let old =
                existing(remote.client.read(query::Token::with_accessor(&accessor)).await?.value)?;
            let spec = described
                .over(&old)
                .into_spec()
                .if_index(condition.if_index.unwrap_or(old.modify_index));
            let token = remote.client.update_token(&accessor, spec).await?;
            remote.show(&token, || details(&token, None))
        }
        Command::List(read) => {
            let row = |token: &Token| {
                let rights = [
                    token.policies.join(" "),
                    role_names(token).join(" "),
                    identities_text(&token.service_identities),
                ];
                let [policies, roles, identities] = rights;
                [
                    token.accessor_id.clone(),
                    token.name.clone(),
                    kind(token).into(),
                    expiry(token),
                    policies,
                    roles,
                    identities,
                ]
            };
            let heading =
                ["ACCESSOR", "NAME", "TYPE", "EXPIRES", "POLICIES", "ROLES", "SERVICE IDENTITIES"];
            remote.list(read, query::Tokens::all(), |all| table(heading, all.iter().map(row))).await
        }
        Command::Show { accessor, read } => {
            let render = |token| {
                existing(token).and_then(|token| remote.render(&token, || details(&token, None)))
            };
            remote
                .read(read, query::Token::with_accessor(accessor.unwrap_or_default()), render)
                .await
        }
        Command::Delete { accessor } => {
            remote.written(remote.client.delete_token(&accessor).await?, "deleted the token")
        }
    }
}

/// As in Nomad a token may name a policy that comes later, but a misspelling is likelier.
async fn warn_of_missing(remote: &Remote, policies: &[String]) {
    for name in policies {
        if remote
            .client
            .read(query::Policy::named(name))
            .await
            .is_ok_and(|found| found.value.is_none())
        {
            crate::output::remark(&format!(
                "warning: policy {name:?} does not exist, and grants nothing until it does"
            ));
        }
    }
}

/// It does not repeat what was asked for, which may be a secret.
fn existing(token: Option<Token>) -> Result<Token> {
    Ok(token.ok_or_else(|| Reason::NotFound.because("no token has that accessor"))?)
}

pub(super) fn show_issued(
    remote: &Remote,
    IssuedToken { token, secret, .. }: IssuedToken,
    new: &NewSecret,
) -> Result<()> {
    if new.quiet {
        return Ok(print(&format!("{secret}\n"))?);
    }
    let text = details(&token, Some(secret.clone()));
    remote.show(&PutTokenResponse { token: Some(token), secret }, || text)
}

fn kind(token: &Token) -> &'static str {
    if token.management { "management" } else { "client" }
}

fn role_names(token: &Token) -> Vec<String> {
    token.roles.iter().map(|role| role.name.clone()).collect()
}

fn expiry(token: &Token) -> String {
    time_text(token.expiration_time_ms).unwrap_or("never".into())
}

fn details(token: &Token, secret: Option<String>) -> String {
    let rest = [
        ("Name", token.name.clone()),
        ("Type", kind(token).into()),
        ("Policies", token.policies.join(" ")),
        ("Roles", role_names(token).join(" ")),
        ("Service identities", identities_text(&token.service_identities)),
        ("Expires", expiry(token)),
        ("ModifyIndex", token.modify_index.to_string()),
    ];
    fields(
        [("Accessor", token.accessor_id.clone())]
            .into_iter()
            .chain(secret.map(|secret| ("Secret", secret)))
            .chain(rest),
    )
}
