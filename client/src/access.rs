//! Tokens, roles and policies. All but the bootstrap need a management token.

use std::time::Duration;

use muster_proto::message;
use muster_proto::v1::access_client::AccessClient;
use muster_proto::v1::*;

use crate::requests::{setters, whole_ms};
use crate::writes::{present, send};
use crate::{Client, Error};

/// A new token. It holds a secret, so it has no `Debug`.
#[derive(Clone)]
#[non_exhaustive]
pub struct IssuedToken {
    /// What anyone who manages tokens can read.
    pub token: Token,
    /// For [`Client::with_token`]. The cluster keeps only its hash.
    pub secret: String,
}

/// What a token is to be. It may hold a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct TokenSpec(PutTokenRequest);

impl TokenSpec {
    /// One that may do what is added to it.
    pub fn client() -> Self {
        Self(PutTokenRequest::default())
    }

    /// One that may do everything.
    pub fn management() -> Self {
        Self(PutTokenRequest { management: true, ..Default::default() })
    }

    setters! {
        /// For people.
        name: text name,
        /// A random UUID; generated unless set.
        secret: text secret,
        /// Adds one, by name.
        policy: item policies,
        if_index: condition if_index,
    }

    /// Adds one, by name. The token keeps it if it is renamed.
    #[must_use]
    pub fn role(mut self, name: impl Into<String>) -> Self {
        self.0.roles.push(message!(RoleLink { name: name.into() }));
        self
    }

    /// Adds one.
    #[must_use]
    pub fn service_identity(mut self, identity: ServiceIdentity) -> Self {
        self.0.service_identities.push(identity);
        self
    }

    /// It expires this long after it is made. Zero means never.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(PutTokenRequest { ttl_ms: whole_ms(ttl), ..self.0 })
    }

    /// It counts in every region, and not only in the one where it is made.
    #[must_use]
    pub fn global(self) -> Self {
        Self(PutTokenRequest { global: true, ..self.0 })
    }
}

/// A policy to make or replace.
#[derive(Debug, Clone)]
pub struct PolicySpec(PutPolicyRequest);

impl PolicySpec {
    /// `rules` are Nomad's HCL or JSON.
    pub fn new(name: impl Into<String>, rules: impl Into<String>) -> Self {
        Self(PutPolicyRequest { name: name.into(), rules: rules.into(), ..Default::default() })
    }

    setters! {
        /// What it is for.
        description: text description,
        /// Limits it to the regions that are added.
        region: item regions,
        if_index: condition if_index,
    }
}

/// A role to make or replace.
#[derive(Debug, Clone)]
pub struct RoleSpec(PutRoleRequest);

impl RoleSpec {
    /// `name` is unique among roles.
    pub fn new(name: impl Into<String>) -> Self {
        Self(PutRoleRequest { name: name.into(), ..Default::default() })
    }

    setters! {
        /// Of the role to replace. Without one, a role is made.
        id: text id,
        /// What it is for.
        description: text description,
        /// Adds one, by name. It must exist.
        policy: item policies,
        if_index: condition if_index,
    }

    /// Adds one.
    #[must_use]
    pub fn service_identity(mut self, identity: ServiceIdentity) -> Self {
        self.0.service_identities.push(identity);
        self
    }
}

fn issued(PutTokenResponse { token, secret }: PutTokenResponse) -> Result<IssuedToken, Error> {
    Ok(IssuedToken { token: present(token)?, secret })
}

impl Client {
    /// Makes the first management token, with `secret` or a generated one. It works once.
    ///
    /// ```no_run
    /// use muster_client::{Client, ServiceIdentity, Tls, TokenSpec};
    ///
    /// # async fn example() -> Result<(), muster_client::Error> {
    /// let anonymous = Client::secure(["10.0.0.1:7647"], &Tls::new("ca.pem")?)?;
    /// let admin = anonymous.with_token(&anonymous.bootstrap(None).await?.secret);
    /// let spec = TokenSpec::client().service_identity(ServiceIdentity::new("web"));
    /// let web = anonymous.with_token(&admin.create_token(spec).await?.secret);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn bootstrap(&self, secret: Option<&str>) -> Result<IssuedToken, Error> {
        let request =
            BootstrapRequest { secret: self.or_generated(secret.unwrap_or_default().into()) };
        issued(send!(self, AccessClient::bootstrap, request)?)
    }

    /// Makes a token.
    pub async fn create_token(&self, TokenSpec(request): TokenSpec) -> Result<IssuedToken, Error> {
        let request = PutTokenRequest { secret: self.or_generated(request.secret), ..request };
        issued(send!(self, AccessClient::put_token, request)?)
    }

    /// Replaces a token's name and rights. Its secret and its expiry stay.
    pub async fn update_token(
        &self,
        accessor_id: &str,
        TokenSpec(request): TokenSpec,
    ) -> Result<Token, Error> {
        if accessor_id.is_empty() {
            return Err(Reason::Invalid.because("AccessorID: is required"));
        }
        present(
            send!(
                self,
                AccessClient::put_token,
                PutTokenRequest { accessor_id: accessor_id.into(), ..request }
            )?
            .token,
        )
    }

    /// Deletes a token, which ends its watches too.
    pub async fn delete_token(&self, accessor_id: &str) -> Result<u64, Error> {
        Ok(send!(
            self,
            AccessClient::delete_token,
            DeleteTokenRequest { accessor_id: accessor_id.into() }
        )?
        .index)
    }

    /// Makes or replaces a policy.
    pub async fn put_policy(&self, policy: PolicySpec) -> Result<Policy, Error> {
        present(send!(self, AccessClient::put_policy, policy.0)?.policy)
    }

    /// Deletes a policy. Tokens and roles keep its name, and would get a new one of that name.
    pub async fn delete_policy(&self, name: &str) -> Result<u64, Error> {
        Ok(send!(self, AccessClient::delete_policy, DeletePolicyRequest { name: name.into() })?
            .index)
    }

    /// Makes or replaces a role.
    pub async fn put_role(&self, role: RoleSpec) -> Result<Role, Error> {
        present(send!(self, AccessClient::put_role, role.0)?.role)
    }

    /// Deletes a role, which its tokens lose.
    pub async fn delete_role(&self, id: &str) -> Result<u64, Error> {
        Ok(send!(self, AccessClient::delete_role, DeleteRoleRequest { id: id.into() })?.index)
    }

    /// The client makes the secret, since one that the server made would be lost with a lost answer.
    fn or_generated(&self, secret: String) -> String {
        if secret.is_empty() { self.platform().random.uuid() } else { secret }
    }
}
