//! From a policy's text, or a service identity, to rules.

use muster_proto::check::is_account_name;
use muster_proto::hcl::{self, Item, Mistake, Value};
use muster_proto::limits::{KEY_BYTES, NAME_BYTES};
use muster_proto::module::is_module_name;
use muster_proto::v1::ServiceIdentity;
use muster_proto::{DEFAULT_NAMESPACE, Quoted, namespace_or_default, spelling_hint};

use super::Verb;
use super::vocabulary::{Block, DENY, POLICY, Word};
use crate::log::Rule;
use crate::log::rule::Kind;

const MAX_WARNINGS: usize = 20;

pub(crate) fn compile(text: &str) -> Result<Vec<Rule>, Vec<Mistake>> {
    let items = hcl::parse(text).map_err(|mistake| vec![mistake])?;
    let mut compiler = Compiler::default();
    compiler.body(&POLICY, Rule { namespace: DEFAULT_NAMESPACE.into(), ..Rule::default() }, items);
    // As in Nomad. It is more likely a failed export than a wish to grant and deny nothing.
    if !compiler.has_blocks && compiler.mistakes.is_empty() && !text.trim().is_empty() {
        return Err(vec![(1, "the policy has no rule".into())]);
    }
    if compiler.mistakes.is_empty() { Ok(compiler.rules) } else { Err(compiler.mistakes) }
}

/// A line for each rule that names what no module or identity can be called. Release 0.1.0 accepts
/// such rules, so they are no mistake.
pub fn policy_warnings(text: &str) -> Vec<String> {
    let warning = |rule: &Rule| {
        let (noun, is_possible) = match rule.kind() {
            _ if rule.name.is_empty() => return None,
            Kind::Module => ("module", is_module_name(&rule.name)),
            Kind::Identity => ("identity", is_account_name(&format!("a{}", rule.name))),
            _ => return None,
        };
        (!is_possible).then(|| {
            format!(
                "line {}: {} matches no {noun}, whose names have lower-case letters, digits and dashes",
                rule.line,
                Quoted(&rule.name)
            )
        })
    };
    compile(text).unwrap_or_default().iter().filter_map(warning).take(MAX_WARNINGS).collect()
}

pub(super) fn ready_made(identity: &ServiceIdentity) -> Vec<Rule> {
    let rule = |kind: Kind, name: String, verbs: &[Verb]| Rule {
        kind: kind.into(),
        namespace: namespace_or_default(&identity.namespace).into(),
        name,
        grants: Verb::bits(verbs),
        ..Rule::default()
    };
    let name = &identity.service_name;
    let all = [Verb::Read, Verb::Write, Verb::Delete];
    vec![
        rule(Kind::Service, name.clone(), &all),
        rule(Kind::Service, format!("{name}-sidecar-proxy"), &all),
        Rule { only_adds: true, ..rule(Kind::Namespace, String::new(), &[Verb::Read]) },
        rule(Kind::Node, String::new(), &[Verb::Read]),
    ]
}

#[derive(Default)]
struct Compiler {
    rules: Vec<Rule>,
    has_blocks: bool,
    mistakes: Vec<Mistake>,
}

impl Compiler {
    /// `rule` says what the block is about.
    fn body(&mut self, block: &Block, mut rule: Rule, items: Vec<Item>) {
        self.has_blocks |= block.key != POLICY.key;
        let attributes = [("policy", block.policies), ("capabilities", block.capabilities)];
        let attributes = attributes.into_iter().filter(|(_, words)| !words.is_empty());
        let mut given = Vec::new();
        let rules_before = self.rules.len();
        let mistakes_before = self.mistakes.len();
        for item in items.into_iter().filter(|item| !matches!(item.value, Value::Null)) {
            let key = item.key.to_ascii_lowercase();
            if let Some(inner) = block.blocks.iter().find(|inner| inner.key == key) {
                self.block(inner, &rule.namespace, item);
            } else if let Some((key, words)) = attributes.clone().find(|(name, _)| *name == key) {
                if given.contains(&key) || matches!((key, &item.value), ("policy", Value::List(_)))
                {
                    self.mistakes
                        .push((item.line, format!("{key} may be given only once in a block")));
                }
                given.push(key);
                self.words(key, words, item.line, item.value, &mut rule);
            } else {
                let known = attributes
                    .clone()
                    .map(|(name, _)| name)
                    .chain(block.blocks.iter().map(|inner| inner.key));
                let hint = match key.strip_suffix("_prefix") {
                    // Consul's policies have these.
                    Some(whole @ ("node" | "agent")) if block.kind.is_none() => {
                        format!("; write `{whole} {{ policy = … }}`, which covers every {whole}")
                    }
                    _ => spelling_hint(&key, known),
                };
                let mistake = format!("{} has no {}{hint}", block.key, Quoted(item.key));
                self.mistakes.push((item.line, mistake));
            }
        }
        let Some(kind) = block.kind else { return };
        match (kind, given.is_empty()) {
            // It only says where its services are. Any other block hides those that match less closely.
            (Kind::Namespace, true) if self.rules.len() > rules_before => {}
            (Kind::Namespace, _) | (_, false) => {
                self.rules.push(Rule { kind: kind.into(), ..rule })
            }
            _ if self.mistakes.len() > mistakes_before => {}
            _ => self.mistakes.push((
                rule.line,
                format!("{} needs a policy, such as policy = \"read\"", block.key),
            )),
        }
    }

    fn block(&mut self, block: &Block, namespace: &str, Item { line, labels, value, .. }: Item) {
        let key = block.key;
        let items = match value {
            Value::Body(items) => items,
            // JSON repeats a block as a list.
            Value::List(all) => {
                let repeat = |value| Item { line, key, labels: labels.clone(), value };
                return all
                    .into_iter()
                    .for_each(|value| self.block(block, namespace, repeat(value)));
            }
            _ => return self.mistakes.push((line, format!("{key} is a block, and needs braces"))),
        };
        let is_name = |item: &Item| {
            item.labels.is_empty()
                && !matches!(item.value, Value::Text(..))
                && item.key != "capabilities"
        };
        let rule = Rule {
            namespace: namespace.into(),
            is_prefix: key.ends_with("_prefix"),
            line,
            ..Rule::default()
        };
        match (block.is_named, &labels[..]) {
            (false, []) => self.body(block, rule, items),
            (true, [name]) => match named(block, name, rule) {
                Ok(rule) => self.body(block, rule, items),
                Err(cause) => self.mistakes.push((line, cause)),
            },
            // JSON has the names as keys.
            (true, []) if items.iter().all(is_name) => {
                for item in items {
                    self.block(block, namespace, Item { labels: vec![item.key], ..item })
                }
            }
            (true, _) => self
                .mistakes
                .push((line, format!("{key} takes one name, as in {key} \"name\" {{ … }}"))),
            (false, _) => self.mistakes.push((line, format!("{key} takes no name"))),
        }
    }

    fn words(&mut self, key: &str, known: &[Word], line: u32, value: Value, rule: &mut Rule) {
        let (line, word) = match value {
            Value::List(all) => {
                for value in all {
                    self.words(key, known, line, value, rule);
                }
                return;
            }
            Value::Text(line, word) => (line, word.trim().to_ascii_lowercase()),
            _ => return self.mistakes.push((line, format!("{key} takes words in quotes"))),
        };
        let mut all = known
            .iter()
            .flat_map(|(words, verbs)| words.split(' ').map(move |word| (word, *verbs)));
        let spellings = all.clone().map(|(word, _)| word).chain([DENY]);
        match all.find(|(known, _)| *known == word) {
            Some((_, verbs)) => rule.grants |= Verb::bits(verbs),
            None if word == DENY => rule.denies = true,
            None if word.is_empty() => {}
            None => self.mistakes.push((
                line,
                format!("{key} cannot be {}{}", Quoted(&word), spelling_hint(&word, spellings)),
            )),
        }
    }
}

fn named(block: &Block, name: &str, rule: Rule) -> Result<Rule, String> {
    let key = block.key;
    let is_in = |marks: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    let fits = name.len() <= NAME_BYTES && (rule.is_prefix || !name.is_empty());
    let cause = match block.kind {
        None => return Ok(rule),
        Some(Kind::Namespace) if fits && is_in("-*") => {
            return Ok(Rule { namespace: name.into(), ..rule });
        }
        Some(Kind::Service | Kind::Module) if fits && is_in("-") => {
            return Ok(Rule { name: name.into(), ..rule });
        }
        Some(Kind::Identity) if fits && is_in("-_.") => {
            return Ok(Rule { name: name.into(), ..rule });
        }
        // The sessions that have no node go by the empty name.
        Some(Kind::Key | Kind::Session)
            if name.len() <= KEY_BYTES
                && !name.contains(['\0', '*'])
                && (key != "key" || !name.is_empty()) =>
        {
            return Ok(Rule { name: name.into(), ..rule });
        }
        Some(Kind::Service | Kind::Identity | Kind::Module | Kind::Key | Kind::Session)
            if name.contains('*') =>
        {
            let prefix = name.split('*').next().unwrap_or_default();
            format!(
                "takes no *; write {}_prefix {}",
                key.trim_end_matches("_prefix"),
                Quoted(prefix)
            )
        }
        _ => "is not a possible name".into(),
    };
    Err(format!("{key} {} {cause}", Quoted(name)))
}
