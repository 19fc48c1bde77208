//! Runs the scripts in `scripts/`. `UPDATE_GOLDENFILES=1` rewrites their answers.

use std::collections::BTreeMap;
use std::error::Error;

use muster_fsm::log::{Write, outcome};
use muster_fsm::*;
use muster_proto::message;
use muster_proto::v1::*;

#[test]
fn services() {
    run("services");
}

#[test]
fn nodes() {
    run("nodes");
}

#[test]
fn identities() {
    run("identities");
}

#[test]
fn pools() {
    run("pools");
}

#[test]
fn retries() {
    run("retries");
}

fn run(script: &str) {
    goldenscript::run(&mut Runner::default(), format!("tests/fsm/scripts/{script}")).unwrap();
}

#[derive(Default)]
struct Runner {
    state: State,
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
            "register" => RegisterInstancesRequest { instances: self.instances() }.into(),
            "deregister" => {
                DeleteInstanceRequest { namespace: self.text("ns"), id: self.word(0) }.into()
            }
            "put_namespace" => {
                PutNamespaceRequest { name: self.word(0), ..Default::default() }.into()
            }
            "delete_namespace" => DeleteNamespaceRequest { name: self.word(0) }.into(),
            "register_node" => {
                let (name, id, secret) = (self.word(0), self.text("id"), self.text("secret"));
                RegisterNodeRequest { name, id, secret, ..Default::default() }.into()
            }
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
            _ => return None,
        })
    }
}

fn show_identity(i: &Identity) -> String {
    format!("{} uid={} account={} pool={} retired={}", i.name, i.uid, i.account, i.pool, i.retired)
}

fn show_pool(p: &Pool) -> String {
    format!(
        "{} [{}] prefix={:?} issued={} next={:?}",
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
    format!(
        "{namespace}/{id} port={port} tags={tags:?} node={node_id:?} dc={datacenter:?} @{create_index},{modify_index}"
    )
}

impl Runner {
    fn write(&mut self, write: Write, args: &Args) -> String {
        let (credential, request_id) = (args.text("as"), args.text("key"));
        let clock_ms = u64::from(args.number("second").unwrap_or(0)) * 1000;
        let origin = Origin {
            credential: &credential,
            request_id: &request_id,
            clock_ms,
            datacenter: "dc1",
            unix_micros: 9000,
        };
        let (result, woken) = crate::submit(&mut self.state, write, &origin);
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
            Ok(other) => format!("{other:?}"),
        };
        if woken.is_empty() { shown } else { format!("{shown}\n  woke {woken:?}") }
    }

    fn read<Q: Query>(&self, query: Q, show: impl Fn(Q::Answer) -> Vec<String>) -> String {
        let lines = show(query.answer(&self.state)).into_iter().map(|line| format!("\n  {line}"));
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
        Ok(match &*command.name {
            "get" => {
                let request = GetServiceRequest {
                    name: args.word(0),
                    namespace: args.text("ns"),
                    per_page: args.number("page").unwrap_or(0) as i32,
                    next_token: args.text("from"),
                    reverse: args.named.contains_key("reverse"),
                    ..Default::default()
                };
                self.read(GetService::try_from(request)?, |page| {
                    let next = Some(format!("next {}", page.next_token))
                        .filter(|_| !page.next_token.is_empty());
                    page.instances.iter().map(show_instance).chain(next).collect()
                })
            }
            "list" => self.read(
                ListServices { namespace: args.text("ns"), prefix: args.text("prefix") },
                |all| {
                    all.iter().map(|s| format!("{}/{} {:?}", s.namespace, s.name, s.tags)).collect()
                },
            ),
            "identities" => {
                self.read(ListIdentities, |all| all.iter().map(show_identity).collect())
            }
            "pools" => self.read(ListPools, |all| all.iter().map(show_pool).collect()),
            "export" => {
                let name = format!("ACCOUNT_FORMAT_{}", args.word(0).to_uppercase());
                let format = AccountFormat::from_str_name(&name).ok_or("no such format")?;
                self.read(ExportIdentities(format), |text| text.lines().map(Into::into).collect())
            }
            other => return Err(format!("no command {other}").into()),
        })
    }
}
