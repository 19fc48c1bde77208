//! `muster server --config`: a file whose keys are the flags, and whose values become their defaults.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, Command};
use muster_agent::TomlFile;
use muster_client::Reason;
use muster_proto::spelling_hint;
use toml::{Spanned, Value};

const SERVER: &str = "server";
const CONFIG: &str = "config";

pub(crate) fn with_defaults(cli: Command) -> Result<Command> {
    let given = cli.clone().ignore_errors(true).try_get_matches().ok();
    let path = given
        .as_ref()
        .and_then(|given| given.subcommand_matches(SERVER)?.get_one::<PathBuf>(CONFIG));
    path.cloned().into_iter().try_fold(cli, |cli, path| with_file(cli, &path))
}

/// Fails with every problem of the file.
pub(crate) fn with_file(cli: Command, path: &Path) -> Result<Command> {
    let Some(mut server) = cli.find_subcommand(SERVER).cloned() else { return Ok(cli) };
    let file = TomlFile::read(path)?;
    let mut problems = BTreeMap::new();
    for (key, value) in file.parse::<BTreeMap<Spanned<String>, Value>>()? {
        let offset = key.span().start;
        let key = key.into_inner();
        let is_setting = |flag: &&Arg| !flag.is_hide_set() && flag.get_id() != CONFIG;
        let flag = server.get_arguments().filter(is_setting).find(|flag| *flag.get_id() == key);
        let known = flag.ok_or_else(|| {
            let keys = server.get_arguments().filter(is_setting).map(|flag| flag.get_id().as_str());
            match spelling_hint(&key, keys) {
                hint if hint.is_empty() => {
                    "is no setting; the keys are the flags of `muster server --help`, with _ for -"
                        .into()
                }
                hint => format!("is no setting{hint}"),
            }
        });
        match known.and_then(|flag| texts_for(flag, value)) {
            Ok(texts) => {
                server = server.mut_arg(&key, |flag| flag.required(false).default_values(texts))
            }
            Err(cause) => {
                _ = problems.insert(offset, file.at(offset, format_args!("{key}: {cause}")))
            }
        }
    }
    if !problems.is_empty() {
        return Err(Reason::Invalid
            .because(problems.into_values().collect::<Vec<_>>().join("\n"))
            .into());
    }
    Ok(cli.mut_subcommand(SERVER, |_| server))
}

/// `value` as it would be typed after `flag`, if the flag takes it.
fn texts_for(flag: &Arg, value: Value) -> Result<Vec<String>, String> {
    let values = match value {
        Value::Array(values) if matches!(flag.get_action(), ArgAction::Append) => values,
        value => vec![value],
    };
    let parser = Arg::new("value").long("value").value_parser(flag.get_value_parser().clone());
    let parser = Command::new(SERVER)
        .no_binary_name(true)
        .arg(parser.value_delimiter(flag.get_value_delimiter()));
    let text = |value| {
        let text = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            _ => return Err("expected one text, whole number, true or false".to_owned()),
        };
        match parser.clone().try_get_matches_from([format!("--value={text}")]) {
            Ok(_) => Ok(text),
            Err(error) => Err(error
                .source()
                .map_or_else(|| format!("{text:?} is not valid here"), ToString::to_string)),
        }
    };
    values.into_iter().map(text).collect()
}
