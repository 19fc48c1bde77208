//! Runs the scripts in `scripts/`. `UPDATE_GOLDENFILES=1` rewrites their answers.

mod admission;
mod consul;
mod keys;
mod modules;

use std::collections::BTreeMap;
use std::error::Error;

use muster_fsm::log::{Command, RestoreEnd, RestoreStep, Write, outcome};
use muster_fsm::*;
use muster_proto::passwd::Gathered;
use muster_proto::v1::*;
use muster_proto::{FIRST_VERSION, message};

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            goldenscript::run(&mut Runner::default(), concat!("tests/fsm/scripts/", stringify!($name))).unwrap();
        }
    )*};
}

scripts!(services, nodes, liveness, events, identities, pools, retries, restores, imports);
scripts!(drains, catalog, keys, locks);
scripts!(manifests, revisions, declarations, folders);
scripts!(compose_keys, overrides, collisions, old_agents, statuses, corrections);
scripts!(initializers, holds, timeouts, initialize_capability);

#[derive(Default)]
struct Runner {
    state: State,
    backups: BTreeMap<String, Vec<u8>>,
    /// Once a script has subscribed, each write shows this reader's events and not what it woke.
    reader: Option<Subscription>,
    /// Set once a script has made a token.
    auth_context: Option<log::AuthContext>,
}

struct Args {
    words: Vec<String>,
    named: BTreeMap<String, String>,
}

impl Args {
    fn word(&self, at: usize) -> String {
        self.words[at].clone()
    }

    fn text(&self, name: &str) -> String {
        self.named.get(name).cloned().unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.named.get(name).map(|text| text.parse().unwrap())
    }

    /// Each word is `SERVICE/ID`.
    fn instances(&self) -> Vec<Instance> {
        let instance = |word: &String| {
            let (name, id) = word.split_once('/').unwrap();
            message!(Instance {
                service_name: name.into(),
                id: id.into(),
                namespace: self.text("ns"),
                node_id: self.text("node"),
                address: self.text("address"),
                port: self.number("port").unwrap_or(0),
                datacenter: self.text("dc"),
                failure: self.text("failure"),
                warning: self.text("warning"),
                checks: self
                    .named
                    .get("check")
                    .map(|status| check_that_is(status))
                    .into_iter()
                    .collect(),
                initializers: self.own_list(),
                ttl_ms: self.number("ttl").unwrap_or(0).into(),
                tags: self.text("tags").split_whitespace().map(Into::into).collect(),
            })
        };
        self.words.iter().map(instance).collect()
    }

    fn pool(&self, extend: bool) -> PutPoolRequest {
        let range = |word: &String| {
            let (low, high) = word.split_once('-').unwrap();
            Range::new(low.parse().unwrap(), high.parse().unwrap())
        };
        let ranges = self.words[1..].iter().map(range).collect();
        PutPoolRequest {
            name: self.word(0),
            ranges,
            prefix: self.named.get("prefix").cloned(),
            extend,
        }
    }

    fn write(&self, verb: &str) -> Option<Write> {
        Some(match verb {
            "register" => {
                RegisterInstancesRequest { instances: self.instances(), if_index: None }.into()
            }
            "deregister" => DeleteInstanceRequest {
                namespace: self.text("ns"),
                id: self.word(0),
                if_index: None,
            }
            .into(),
            "drain_instance" | "end_instance_drain" => DrainInstanceRequest {
                namespace: self.text("ns"),
                id: self.word(0),
                service_name: self.text("service"),
                enable: verb == "drain_instance",
                reason: self.text("reason"),
            }
            .into(),
            "put_namespace" => {
                PutNamespaceRequest { name: self.word(0), ..Default::default() }.into()
            }
            "delete_namespace" => DeleteNamespaceRequest { name: self.word(0) }.into(),
            "register_node" => {
                let (name, id, secret) = (self.word(0), self.text("id"), self.text("secret"));
                RegisterNodeRequest {
                    name,
                    id,
                    secret,
                    session: self.text("session"),
                    contract: self.number("contract").unwrap_or(0),
                    tool_runner: self.text("runner"),
                    accounts: serde_json::from_str(
                        self.named.get("accounts").map_or("{}", String::as_str),
                    )
                    .unwrap(),
                    ..Default::default()
                }
                .into()
            }
            "heartbeat" => {
                HeartbeatRequest { id: self.word(0), session: self.text("session") }.into()
            }
            "drain" | "end_drain" => DrainNodeRequest {
                id: self.word(0),
                enable: verb == "drain",
                reason: self.text("reason"),
            }
            .into(),
            "delete_node" => DeleteNodeRequest { id: self.word(0) }.into(),
            "ensure" => EnsureIdentityRequest {
                name: self.word(0),
                pool: self.text("pool"),
                uid: self.number("uid"),
                force: self.named.contains_key("force"),
            }
            .into(),
            "retire" => RetireIdentityRequest { name: self.word(0) }.into(),
            "put_pool" => self.pool(false).into(),
            "extend_pool" => self.pool(true).into(),
            "delete_pool" => DeletePoolRequest { name: self.word(0) }.into(),
            "resume" => {
                ResumePoolRequest { name: self.word(0), next: self.word(1).parse().unwrap() }.into()
            }
            "import" => {
                let mut gathered = Gathered::default();
                gathered.add(
                    "hosts",
                    self.words
                        .iter()
                        .map(|word| format!("{word}:::\n"))
                        .collect::<String>()
                        .as_bytes(),
                );
                let (accounts, dry_run) =
                    (gathered.finish().unwrap(), self.named.contains_key("dry"));
                ImportIdentitiesRequest {
                    accounts,
                    dry_run,
                    force: self.named.contains_key("force"),
                }
                .into()
            }
            "catalog_register" => self.catalog_registration().into(),
            "catalog_deregister" => self.catalog_deregistration().into(),
            _ => return self.key_write(verb).or_else(|| self.module_write(verb)),
        })
    }
}

fn check_that_is(status: &str) -> HealthCheck {
    let name = format!("CHECK_STATUS_{}", status.to_uppercase());
    HealthCheck::new("check", CheckStatus::from_str_name(&name).unwrap(), "")
}

fn show_identity(i: &Identity) -> String {
    format!("{} uid={} account={} pool={} retired={}", i.name, i.uid, i.account, i.pool, i.retired)
}

fn show_pool(p: &Pool) -> String {
    let fence = if p.fenced { " fenced" } else { "" };
    format!(
        "{} [{}] prefix={:?} issued={} next={:?}{fence}",
        p.name,
        p.ranges_text(),
        p.prefix,
        p.issued,
        p.next
    )
}

fn show_instance(i: &Instance) -> String {
    let Instance {
        namespace, id, port, tags, node_id, datacenter, create_index, modify_index, ..
    } = i;
    let health = match i.grade() {
        CheckStatus::Passing => String::new(),
        _ if i.drained => format!(" {} drained={:?}", i.grade().name(), i.drain_reason),
        grade => format!(" {}", grade.name()),
    };
    let hold = i.initializers.as_ref().map(|list| format!(" {list}")).unwrap_or_default();
    format!(
        "{namespace}/{id} port={port} tags={tags:?} node={node_id:?} dc={datacenter:?} @{create_index},{modify_index}{health}{hold}"
    )
}

fn show_node(n: &Node) -> String {
    let drain = if n.drained { format!(" drained={:?}", n.drain_reason) } else { String::new() };
    format!("{} name={} {}{drain} @{}", n.id, n.name, n.status().name(), n.modify_index)
}

fn show_event(event: &Event) -> String {
    let subject = match event.subject.as_ref().unwrap() {
        event::Subject::Instance(row) => {
            format!("{}/{} of {} {}", row.namespace, row.id, row.service_name, row.status().name())
        }
        event::Subject::Node(node) => show_node(node),
        event::Subject::Identity(identity) => show_identity(identity),
        event::Subject::Key(entry) => keys::show_entry(entry),
        event::Subject::Session(session) => keys::show_session(session),
        other => format!("{other:?}"),
    };
    format!("{:?} {subject}", event.kind())
}

impl Runner {
    fn write(&mut self, write: Write, args: &Args) -> String {
        let (credential, request_id) = (args.text("as"), args.text("key"));
        let clock_ms = u64::from(args.number("second").unwrap_or(0)) * 1000;
        let origin = Origin {
            is_denied: false,
            credential: &credential,
            request_id: &request_id,
            clock_ms,
            datacenter: "dc1",
            unix_micros: 9000,
            auth_context: self.auth_context.clone(),
        };
        if args.named.contains_key("dry_run") {
            let DryRun { renewed, needs_no_log, .. } =
                self.state.dry_run(&write.into_command(&origin, String::new).0);
            return format!("renews {renewed:?} logged={}", !needs_no_log);
        }
        // A script names its sessions, whose ids are otherwise generated.
        let id =
            if write.operation() == "CreateSession" { args.text("id") } else { "generated".into() };
        let applied = crate::submit_with(&mut self.state, write, &origin, &id);
        self.state = crate::reloaded(&self.state);
        self.show(applied)
    }

    /// Each word is a node's id, or `NAMESPACE/ID`. Nodes that were down by second `forget` go.
    fn expire(&mut self, args: &Args) -> String {
        let lease = |word: &String| match word.split_once('/') {
            Some((namespace, id)) => Lease::Instance(namespace.into(), id.into()),
            None => Lease::Node(word.as_str().into()),
        };
        let ms = |name| args.number(name).map(|second| u64::from(second) * 1000);
        let with_health = self
            .backups
            .get(&args.text("judged_at"))
            .map(|bytes| State::read_snapshot(&mut &bytes[..], &FIRST_VERSION).unwrap());
        let expiry = with_health.as_ref().unwrap_or(&self.state).expiry(
            &args.words.iter().map(lease).collect::<Vec<_>>(),
            ms("forget"),
            10,
        );
        let command = Command::expiry(expiry, ms("second").unwrap_or(0));
        let applied = crate::apply(&mut self.state, &prost::Message::encode_to_vec(&command));
        self.state = crate::reloaded(&self.state);
        self.show(applied)
    }

    fn show(&self, (result, Effects { mut woken, changes }): crate::Applied) -> String {
        let shown = match result {
            Err(error) => format!("{}: {error}", error.reason().name()),
            Ok(outcome::Result::Written(written)) => format!("ok index={}", written.index),
            Ok(outcome::Result::Node(n)) => {
                format!("ok id={} created={} index={}", n.id, n.created, n.index)
            }
            Ok(outcome::Result::Identity(e)) => {
                format!("ok {} created={}", show_identity(&e.identity.unwrap()), e.created)
            }
            Ok(outcome::Result::Pool(put)) => format!("ok {}", show_pool(&put.pool.unwrap())),
            Ok(outcome::Result::Imported(r)) => {
                let lines = r
                    .adopted
                    .iter()
                    .map(show_identity)
                    .chain(r.conflicts)
                    .chain(r.strays.iter().map(|s| format!("stray {s}")))
                    .map(|line| format!("\n  {line}"));
                format!(
                    "applied={} known={} ignored={} safe={:?}{}",
                    r.applied,
                    r.known,
                    r.ignored,
                    r.safe_next,
                    lines.collect::<String>()
                )
            }
            Ok(outcome::Result::Restored(r)) => {
                format!("ok index={} fenced={:?}", r.index, r.fenced_pools)
            }
            Ok(outcome::Result::Heard(heard)) => format!("ok index={}", heard.index),
            Ok(outcome::Result::Registered(r)) => {
                let held = r.held.iter().map(|held| format!("\n  {}", admission::show_held(held)));
                format!("ok index={}{}", r.index, held.collect::<String>())
            }
            Ok(outcome::Result::Revision(r)) => {
                let warnings = r.warnings.iter().map(|line| format!("\n  warning: {line}"));
                let warnings =
                    warnings.chain(r.initializers.iter().map(|list| format!("\n  it {list}")));
                format!(
                    "ok revision={} index={}{}",
                    r.revision,
                    r.index,
                    warnings.collect::<String>()
                )
            }
            Ok(outcome::Result::Transacted(response)) => keys::show_transacted(&response),
            Ok(outcome::Result::Session(r)) => {
                format!(
                    "ok {} fence={} index={}",
                    keys::show_session(&r.session.unwrap()),
                    r.fence,
                    r.index
                )
            }
            Ok(other) => format!("{other:?}"),
        };
        if let Some(reader) = &self.reader {
            let line = |(index, change): &(u64, Change)| {
                Some(format!("\n  {index} {}", show_event(&crate::event_for(reader, change)?)))
            };
            return shown + &changes.iter().filter_map(line).collect::<String>();
        }
        woken.retain(|topic| !matches!(topic, Topic::Events | Topic::Shared | Topic::NodeName(_)));
        if woken.is_empty() { shown } else { format!("{shown}\n  woke {woken:?}") }
    }

    /// A record to a step, with a restart between steps. `stop` breaks off before the last.
    fn restore(&mut self, args: &Args) -> String {
        let backup = self.backups[&args.word(0)].clone();
        let (mut input, mut step) = (&backup[..], RestoreStep::default());
        while next_record(&mut input, &mut step.records).unwrap() {
            crate::submit(&mut self.state, step.clone().into(), &Origin::default()).0.unwrap();
            self.state = crate::reloaded(&self.state);
            step = RestoreStep { sequence: step.sequence + 1, ..RestoreStep::default() };
        }
        if args.named.contains_key("stop") {
            return "staged".into();
        }
        step.end = Some(RestoreEnd {
            foreign_cluster_id: args.named.contains_key("foreign").then_some(7),
            digest: backup,
            unix_micros: 0,
        });
        self.write(step.into(), args)
    }

    fn read<Q: Query>(&self, query: Q, show: impl Fn(Q::Answer) -> Vec<String>) -> String {
        let lines = show(query.answer(&self.state, &Rights::UNCHECKED))
            .into_iter()
            .map(|line| format!("\n  {line}"));
        format!("index={}{}", query.index(&self.state), lines.collect::<String>())
    }
}

impl goldenscript::Runner for Runner {
    fn run(&mut self, command: &goldenscript::Command) -> Result<String, Box<dyn Error>> {
        let words =
            command.args.iter().filter(|arg| arg.key.is_none()).map(|arg| arg.value.clone());
        let named =
            command.args.iter().filter_map(|arg| Some((arg.key.clone()?, arg.value.clone())));
        let args = Args { words: words.collect(), named: named.collect() };
        if let Some(write) = args.write(&command.name) {
            return Ok(self.write(write, &args));
        }
        if let Some(answer) = self.key_command(&command.name, &args) {
            return Ok(answer);
        }
        let include_critical = args.named.contains_key("any");
        Ok(match &*command.name {
            "backup" => {
                self.backups.insert(
                    args.word(0),
                    crate::snapshot(&Backup.answer(&self.state, &Rights::UNCHECKED)),
                );
                "saved".into()
            }
            "restore" => self.restore(&args),
            "expire" => self.expire(&args),
            "subscribe" => {
                let request = StreamEventsRequest {
                    topics: args.words.clone(),
                    namespace: args.text("ns"),
                    include_critical,
                    ..Default::default()
                };
                Subscription::try_from(&request)
                    .map(|reader| self.reader = Some(reader))
                    .map_or_else(|error| error.to_string(), |()| "subscribed".into())
            }
            "nodes" => self.read(ListNodes::default(), |all| all.iter().map(show_node).collect()),
            "new_cluster" => {
                self.state = State::default();
                let raise = Command::raise_version(
                    &FIRST_VERSION,
                    log::RaiseVersion {
                        await_restore: args.named.contains_key("await"),
                        ..Default::default()
                    },
                );
                crate::apply(&mut self.state, &prost::Message::encode_to_vec(&raise)).0?;
                "formed".into()
            }
            "upgrade" => {
                let raise = Command::raise_version(&crate::NEWEST_VERSION, Default::default());
                let applied = crate::apply(&mut self.state, &prost::Message::encode_to_vec(&raise));
                self.show(applied)
            }
            "get" => {
                let request = GetServiceRequest {
                    name: args.word(0),
                    namespace: args.text("ns"),
                    per_page: args.number("page").unwrap_or(0) as i32,
                    next_token: args.text("from"),
                    near: args.text("near"),
                    tags: vec![args.text("tag")],
                    reverse: args.named.contains_key("reverse"),
                    include_uninitialized: args.includes_held(),
                    include_critical,
                    ..Default::default()
                };
                self.read(GetService::try_from(request)?, |page| {
                    let next = Some(format!("next {}", page.next_token))
                        .filter(|_| !page.next_token.is_empty());
                    page.instances.iter().map(show_instance).chain(next).collect()
                })
            }
            "list" => self.read(
                ListServices {
                    namespace: args.text("ns"),
                    prefix: args.text("prefix"),
                    include_held: args.includes_held(),
                    include_critical,
                    ..Default::default()
                },
                |all| {
                    all.iter().map(|s| format!("{}/{} {:?}", s.namespace, s.name, s.tags)).collect()
                },
            ),
            "health" => {
                let line = |own: ServiceSummary| {
                    let ServiceSummary { name, passing, warning, critical, .. } = own;
                    format!("{name} passing={passing} warning={warning} critical={critical}\n")
                };
                self.state.service_health(&Rights::UNCHECKED).map(line).collect()
            }
            "identities" => {
                self.read(ListIdentities, |all| all.iter().map(show_identity).collect())
            }
            "pools" => self.read(ListPools, |all| all.iter().map(show_pool).collect()),
            "export" => {
                let name = format!("ACCOUNT_FORMAT_{}", args.word(0).to_uppercase());
                let format = AccountFormat::from_str_name(&name).ok_or("no such format")?;
                self.read(ExportIdentities { format, include_retired: false }, |text| {
                    text.lines().map(Into::into).collect()
                })
            }
            other => self.module_read(other, &args).ok_or(format!("no command {other}"))?,
        })
    }
}
