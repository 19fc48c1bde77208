//! How tokens, roles and policies are stored and deleted.

use muster_proto::check::Problems;
use muster_proto::limits::{POLICIES, ROLES};
use muster_proto::v1::*;
use muster_proto::{Error, Quoted, message, namespace_or_default};

use super::Access;
use crate::log::{GeneratedFields, PolicyRecord, SharedKind, TokenRecord};
use crate::step::Step;
use crate::{State, Topic};

pub(super) fn not_found(kind: &str) -> Error {
    Reason::NotFound.because(format!("ACL {kind} not found"))
}

/// `modify_index` is `None` if there is no such record.
fn check_condition(if_index: Option<u64>, modify_index: Option<u64>) -> Result<(), Error> {
    let message = match (if_index, modify_index.unwrap_or(0)) {
        (Some(0), 1..) => "it exists already".into(),
        (Some(1..), 0) => "it has been deleted".into(),
        (Some(expected), found) if expected != found => {
            format!("it has changed at index {found}; read it again")
        }
        _ => return Ok(()),
    };
    Err(Reason::Conflict.because(format!("ModifyIndex: {message}")))
}

fn with_namespaces(mut identities: Vec<ServiceIdentity>) -> Vec<ServiceIdentity> {
    for identity in identities.iter_mut() {
        identity.namespace = namespace_or_default(&identity.namespace).to_owned()
    }
    identities
}

impl Access {
    pub(super) fn note_change(
        &mut self,
        kind: SharedKind,
        key: &str,
        alters_rights: bool,
        step: &mut Step,
    ) -> u64 {
        step.share(kind, key);
        self.index = step.change(Topic::Access);
        if alters_rights {
            self.rights_index = step.change(Topic::Rights);
        }
        self.index
    }

    pub(crate) fn put_policy(
        &mut self,
        request: PutPolicyRequest,
        generated: GeneratedFields,
        step: &mut Step,
    ) -> Result<PutPolicyResponse, Error> {
        let PutPolicyRequest { name, description, rules, regions, if_index } = request;
        let old = self.policies.get(&name).map(|stored| stored.policy.clone());
        check_condition(if_index, old.as_ref().map(|old| old.modify_index))?;
        if old.is_none() && self.policies.len() >= POLICIES {
            return Err(Reason::Conflict
                .because(format!("the cluster has its limit of {POLICIES} policies")));
        }
        let mut policy = old.clone().unwrap_or_default();
        policy.name = name;
        policy.description = description;
        policy.rules = rules;
        policy.regions = regions;
        if old.as_ref() != Some(&policy) {
            policy.modify_index = self.note_change(SharedKind::Policy, &policy.name, true, step);
            policy.create_index = old.map_or(policy.modify_index, |old| old.create_index);
            self.load_policy(PolicyRecord { policy: Some(policy.clone()), rules: generated.rules });
        }
        Ok(PutPolicyResponse { policy: Some(policy) })
    }

    pub(crate) fn delete_policy(&mut self, name: &str, step: &mut Step) -> Result<(), Error> {
        self.policies.remove(name).ok_or_else(|| not_found("policy"))?;
        self.note_change(SharedKind::Policy, name, true, step);
        Ok(())
    }

    pub(crate) fn put_role(
        &mut self,
        request: PutRoleRequest,
        generated: GeneratedFields,
        step: &mut Step,
    ) -> Result<PutRoleResponse, Error> {
        let PutRoleRequest { id, name, description, policies, service_identities, if_index } =
            request;
        let old = self.roles.get(&id).map(|stored| stored.role.clone());
        if old.is_none() && !id.is_empty() {
            return Err(not_found("role"));
        }
        check_condition(if_index, old.as_ref().map(|old| old.modify_index))?;
        if old.is_none() && self.roles.len() >= ROLES {
            return Err(
                Reason::Conflict.because(format!("the cluster has its limit of {ROLES} roles"))
            );
        }
        let mut problems = Problems::default();
        if self.role_id_by_name.get(&name).is_some_and(|holder| *holder != id) {
            problems.invalid("Name", format_args!("a role named {} already exists", Quoted(&name)));
        }
        for (at, policy) in
            policies.iter().enumerate().filter(|(_, policy)| !self.policies.contains_key(*policy))
        {
            problems.invalid(
                format_args!("Policies[{at}]"),
                format_args!("there is no policy {}", Quoted(policy)),
            );
        }
        problems.into_result()?;

        let mut role = old.clone().unwrap_or(message!(Role { id: generated.id }));
        role.name = name;
        role.description = description;
        role.policies = policies;
        role.service_identities = with_namespaces(service_identities);
        if old.as_ref() != Some(&role) {
            role.modify_index = self.note_change(SharedKind::Role, &role.id, old.is_some(), step);
            role.create_index = old.map_or(role.modify_index, |old| old.create_index);
            self.load_role(role.clone());
        }
        Ok(PutRoleResponse { role: Some(role) })
    }

    pub(crate) fn delete_role(&mut self, id: &str, step: &mut Step) -> Result<(), Error> {
        self.remove_role(id).ok_or_else(|| not_found("role"))?;
        self.note_change(SharedKind::Role, id, true, step);
        Ok(())
    }

    pub(crate) fn delete_token(&mut self, accessor: &str, step: &mut Step) -> Result<(), Error> {
        self.remove_token(accessor).ok_or_else(|| not_found("token"))?;
        self.note_change(SharedKind::Token, accessor, true, step);
        Ok(())
    }

    /// They have no rights left to lose.
    pub(crate) fn delete_expired(&mut self, accessors: &[String], step: &mut Step) {
        for accessor in accessors {
            if self.remove_token(accessor).is_some() {
                self.note_change(SharedKind::Token, accessor, false, step);
            }
        }
    }

    fn role_ids(&self, links: &[RoleLink], problems: &mut Problems) -> Vec<RoleLink> {
        let mut ids = Vec::new();
        for (at, link) in links.iter().enumerate() {
            match self.role(link).map(|stored| message!(RoleLink { id: stored.role.id.clone() })) {
                Some(id) if ids.contains(&id) => {}
                Some(id) => ids.push(id),
                None => {
                    let named = Quoted(if link.id.is_empty() { &link.name } else { &link.id });
                    problems.invalid(
                        format_args!("Roles[{at}]"),
                        format_args!("there is no role {named}"),
                    );
                }
            }
        }
        ids
    }
}

impl State {
    pub(crate) fn bootstrap(
        &mut self,
        generated: GeneratedFields,
        unix_ms: u64,
        step: &mut Step,
    ) -> Result<PutTokenResponse, Error> {
        let request = PutTokenRequest {
            name: "Bootstrap Token".into(),
            management: true,
            global: true,
            ..Default::default()
        };
        let made = self.put_token(request, generated, unix_ms, step)?;
        self.access.bootstrap_index = step.index();
        Ok(made)
    }

    pub(crate) fn put_token(
        &mut self,
        request: PutTokenRequest,
        generated: GeneratedFields,
        unix_ms: u64,
        step: &mut Step,
    ) -> Result<PutTokenResponse, Error> {
        let old = self.access.tokens.get(&request.accessor_id).cloned();
        if old.is_none() && !request.accessor_id.is_empty() {
            return Err(not_found("token"));
        }
        check_condition(request.if_index, old.as_ref().map(|old| old.token.modify_index))?;
        let created_ms = old.as_ref().map_or(unix_ms, |old| old.token.create_time_ms);
        let expiry_ms = match (request.expiration_time_ms, request.ttl_ms) {
            (0, ttl_ms @ 1..) => created_ms.saturating_add(ttl_ms),
            (time_ms, _) => time_ms,
        };
        let mut problems = Problems::default();
        let roles = self.access.role_ids(&request.roles, &mut problems);
        let (mut token, secret_hash) = match &old {
            Some(old) => {
                let fixed = [
                    (
                        "SecretID",
                        !generated.secret_is_generated
                            && *generated.secret_hash != *old.secret_hash,
                    ),
                    ("ExpirationTime", expiry_ms != 0 && expiry_ms != old.token.expiration_time_ms),
                    ("Global", request.global && !old.token.global),
                ];
                for (field, _) in fixed.into_iter().filter(|(_, differs)| *differs) {
                    problems.invalid(field, "cannot change; make a new token");
                }
                (Token::clone(&old.token), old.secret_hash.to_vec())
            }
            None => {
                if (1..=unix_ms).contains(&expiry_ms) {
                    problems.invalid("ExpirationTime", "is in the past");
                }
                if self.access.has_secret(&generated.secret_hash)
                    || self.nodes.with_secret(&generated.secret_hash).is_some()
                {
                    problems.add(Reason::Conflict, "SecretID", "is in use");
                }
                let token = message!(Token {
                    accessor_id: generated.id,
                    global: request.global,
                    create_time_ms: unix_ms,
                    expiration_time_ms: expiry_ms
                });
                (token, generated.secret_hash)
            }
        };
        problems.into_result()?;

        token.name = request.name;
        token.management = request.management;
        token.policies = request.policies;
        token.roles = roles;
        token.service_identities = with_namespaces(request.service_identities);
        if old.as_ref().is_none_or(|old| *old.token != token) {
            token.modify_index =
                self.access.note_change(SharedKind::Token, &token.accessor_id, old.is_some(), step);
            token.create_index = old.map_or(token.modify_index, |old| old.token.create_index);
            self.access.load_token(TokenRecord { token: Some(token.clone()), secret_hash });
        }
        Ok(PutTokenResponse { token: Some(self.access.shown(&token)), secret: String::new() })
    }
}
