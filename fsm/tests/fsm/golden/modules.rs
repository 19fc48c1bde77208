//! The scripts' commands for modules.

use muster_fsm::log::Write;
use muster_fsm::*;
use muster_proto::v1::*;
use serde_json::Value;

use super::{Args, Runner};

impl Args {
    fn revision(&self) -> u64 {
        self.number("revision").unwrap_or(0).into()
    }

    pub(super) fn module_write(&self, verb: &str) -> Option<Write> {
        Some(match verb {
            "put_module" => PutModuleRequest {
                name: self.word(0),
                manifest: self.word(1),
                initializers: self.own_list(),
                dry_run: self.named.contains_key("dry"),
            }
            .into(),
            "delete_module" => DeleteModuleRequest { name: self.word(0) }.into(),
            "assign" => {
                let (module, node_id, settings) =
                    (self.word(0), self.word(1), self.words.get(2).cloned());
                AssignModuleRequest { module, node_id, revision: self.revision(), settings }.into()
            }
            "unassign" => {
                UnassignModuleRequest { module: self.word(0), node_id: self.word(1) }.into()
            }
            "restart" => {
                RestartModuleRequest { module: self.word(0), node_id: self.word(1) }.into()
            }
            "report" => {
                let state = format!("MODULE_STATE_{}", self.word(2).to_uppercase());
                let state = ModuleState::from_str_name(&state)?;
                let report = muster_proto::message!(ModuleReport {
                    module: self.word(0),
                    revision: self.revision(),
                    assignment_index: self.number("assigned").unwrap_or(0).into(),
                    status: Some(ModuleStatus::new(state, "", self.revision())),
                });
                ReportModulesRequest { node_id: self.word(1), reports: vec![report] }.into()
            }
            "take" | "decline" => AnswerFolderRequest {
                node_id: self.word(0),
                path: self.word(1),
                taken: verb == "take",
            }
            .into(),
            _ => return self.admission_write(verb),
        })
    }
}

fn show_module(m: &Module) -> String {
    format!(
        "{} revision={} of {:?} uid={:?} {}",
        m.name, m.revision, m.revisions, m.uid, m.manifest
    )
    .trim()
    .into()
}

/// Its resources of one type, or everything.
fn show_declaration(declaration: Declaration, only: &str) -> Vec<String> {
    let document: Value = serde_json::from_str(&declaration.document).unwrap();
    let resources = document["resources"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| only.is_empty() || own["type"] == only);
    let lists = ["identities", "modules"].into_iter().filter(|_| only.is_empty());
    let lists = lists.filter_map(|key| Some(format!("{key} {}", document.get(key)?)));
    let tools = Some(declaration.tool_accounts)
        .filter(|all| !all.is_empty())
        .map(|all| format!("tool accounts {all:?}"));
    lists.chain(resources.map(Value::to_string)).chain(tools).collect()
}

impl Runner {
    pub(super) fn module_read(&mut self, verb: &str, args: &Args) -> Option<String> {
        Some(match verb {
            "module" => self.read(
                GetModule {
                    name: args.word(0),
                    revision: args.revision(),
                    include_held: args.includes_held(),
                },
                |found| found.iter().map(show_module).collect(),
            ),
            "modules" => self.read(ListModules { include_held: args.includes_held() }, |all| {
                all.iter().map(show_module).collect()
            }),
            "assignments" => self.read(
                ListAssignments { node_id: args.text("node"), module: args.text("module") },
                |all| {
                    all.iter()
                        .map(|a| {
                            format!(
                                "{} on {} revision={} {}",
                                a.module, a.node_id, a.revision, a.settings
                            )
                        })
                        .collect()
                },
            ),
            "statuses" => {
                let line = |own: &Assignment| {
                    let status = own.status.as_ref().unwrap();
                    let ModuleStatus { revision, reason, .. } = status;
                    let state = status.state().name();
                    format!("{} on {}: {state} at {revision} {reason:?}", own.module, own.node_id)
                };
                let query = ListAssignments { node_id: String::new(), module: String::new() };
                self.read(query, |all| all.iter().map(line).collect())
            }
            "declaration" => self.read(GetDeclaration { node_id: args.word(0) }, |found| {
                found.map_or(vec!["no such node".into()], |found| {
                    show_declaration(found, &args.text("only"))
                })
            }),
            "folders" => self.read(ListFolders { node_id: args.text("node") }, |all| {
                all.iter()
                    .map(|f| {
                        format!("{} {} {} {:?}", f.node_id, f.path, f.state().name(), f.modules)
                    })
                    .collect()
            }),
            "revise" => {
                for number in 0..args.number("times")? {
                    let newer = args.named.get("new").map_or("", |_| r#", "networks": ["n"]"#);
                    let request = PutModuleRequest {
                        name: args.word(0),
                        manifest: format!(r#"{{"description": "{number}"{newer}}}"#),
                        ..Default::default()
                    };
                    crate::submit(&mut self.state, request.into(), &Origin::default()).0.unwrap();
                }
                "revised".into()
            }
            _ => return self.admission_command(verb, args),
        })
    }
}
