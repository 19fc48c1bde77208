//! The scripts' commands for initializers.

use muster_fsm::log::{AuthContext, Command, Write};
use muster_fsm::*;
use muster_proto::message;
use muster_proto::v1::*;
use prost::Message;

use super::{Args, Runner, show_instance};

fn kind(name: &str) -> i32 {
    ObjectKind::from_str_name(&format!("OBJECT_KIND_{}", name.to_uppercase()))
        .map_or(-1, Into::into)
}

impl Args {
    pub(super) fn own_list(&self) -> Option<Initializers> {
        self.named.get("list").map(|names| Initializers::of(names.split_whitespace()))
    }

    pub(super) fn includes_held(&self) -> bool {
        self.named.contains_key("held")
    }

    /// Each word after the name is a rule: `KINDS|NAMESPACES|NAMES`.
    fn initializer(&self) -> Initializer {
        let rule = |word: &String| {
            let mut lists = word
                .split('|')
                .map(|list| list.split_whitespace().map(String::from).collect::<Vec<_>>());
            let [kinds, namespaces, names] = std::array::from_fn(|_| lists.next().unwrap());
            message!(InitializerRule {
                kinds: kinds.iter().map(|name| kind(name)).collect(),
                namespaces,
                names
            })
        };
        message!(Initializer {
            name: self.word(0),
            rules: self.words[1..].iter().map(rule).collect(),
            order: self.named.get("order").map_or(0, |order| order.parse().unwrap()),
            timeout_ms: u64::from(self.number("timeout").unwrap_or(0)) * 1000,
            on_timeout: self.named.contains_key("ignore").into(),
        })
    }

    pub(super) fn admission_write(&self, verb: &str) -> Option<Write> {
        Some(match verb {
            "put_initializer" => {
                PutInitializerRequest { initializer: Some(self.initializer()) }.into()
            }
            "delete_initializer" => DeleteInitializerRequest { name: self.word(0) }.into(),
            "complete" => CompleteRequest {
                initializer: self.word(0),
                kind: kind(&self.word(1)),
                namespace: self.text("ns"),
                id: self.word(2),
                failure: self.text("failure"),
                modify_index: self.number("seen").unwrap_or(0).into(),
            }
            .into(),
            "exempt" | "end_exemption" => {
                ExemptNodeRequest { id: self.word(0), enable: verb == "exempt" }.into()
            }
            _ => return None,
        })
    }
}

pub(super) fn show_held(held: &Held) -> String {
    format!(
        "{} {}/{} {}",
        held.kind().name(),
        held.namespace,
        held.id,
        held.initializers.as_ref().unwrap()
    )
}

impl Runner {
    pub(super) fn admission_command(&mut self, verb: &str, args: &Args) -> Option<String> {
        Some(match verb {
            "initializers" => self.read(ListInitializers, |all| {
                all.iter().map(|own| format!("{} order={}", own.name, own.order)).collect()
            }),
            "held" => self.read(
                ListHeld { initializer: args.text("by"), limit: args.number("limit").unwrap_or(0) },
                |all| all.iter().map(|object| show_held(object.held.as_ref().unwrap())).collect(),
            ),
            "instances" => {
                let query = ListInstances {
                    node_id: args.text("node"),
                    include_critical: true,
                    include_held: args.includes_held(),
                    ..Default::default()
                };
                self.read(query, |all| all.instances.iter().map(show_instance).collect())
            }
            "lookup" => {
                let subject = Some(resolve_name_request::Subject::Service(args.word(0)));
                let query = ResolveName::from(ResolveNameRequest { subject, ..Default::default() });
                self.read(query, |found| {
                    let line = |target: &NameTarget| {
                        format!("port={} serves={}", target.port, target.serves)
                    };
                    found.targets.iter().map(line).collect()
                })
            }
            "tick" => {
                let command = Command::timeouts(
                    args.number("room").unwrap_or(9),
                    u64::from(args.number("second")?) * 1000,
                );
                let applied = crate::apply(&mut self.state, &command.encode_to_vec());
                self.state = crate::reloaded(&self.state);
                format!("{}\n  next at {:?}", self.show(applied), self.state.next_timeout_ms())
            }
            "token" => self.make_token(&args.word(0), args.word(1)),
            _ => return None,
        })
    }

    /// Its name is its secret. The first one turns access control on, with `admin` to manage it.
    fn make_token(&mut self, name: &str, rules: String) -> String {
        let first = self
            .auth_context
            .replace(AuthContext::default())
            .is_none()
            .then(|| ("", BootstrapRequest::default().into(), "admin"));
        let policy = PutPolicyRequest { name: name.into(), rules, ..Default::default() };
        let token = PutTokenRequest { policies: vec![name.into()], ..Default::default() };
        for (credential, write, random) in
            first.into_iter().chain([("admin", policy.into(), ""), ("admin", token.into(), name)])
        {
            let origin =
                Origin { credential, auth_context: self.auth_context.clone(), ..Origin::default() };
            crate::submit_with(&mut self.state, write, &origin, random).0.unwrap();
        }
        "made".into()
    }
}
