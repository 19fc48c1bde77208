//! The configuration as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Document {
    #[serde(default)]
    pub(super) service: Tables<ServiceTable>,
    #[serde(default)]
    pub(super) consul: Tables<ConsulTable>,
    #[serde(default)]
    pub(super) accounts: Vec<String>,
    pub(super) modules: Option<Spanned<ModulesTable>>,
    pub(super) docker: Option<Spanned<DockerTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DockerTable {
    pub(super) socket: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ModulesTable {
    pub(super) roots: Option<Vec<Spanned<String>>>,
    #[serde(default)]
    pub(super) read_only_paths: Vec<Spanned<String>>,
    #[serde(default)]
    pub(super) allow: Vec<Spanned<String>>,
    #[serde(default)]
    pub(super) run_as: Vec<Spanned<String>>,
    pub(super) tool_runner: Option<Spanned<String>>,
    pub(super) on_change: Option<String>,
    pub(super) on_remove: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServiceTable {
    pub(super) name: Spanned<String>,
    pub(super) id: Option<Spanned<String>>,
    pub(super) namespace: Option<Spanned<String>>,
    pub(super) address: Option<Spanned<String>>,
    #[serde(default)]
    pub(super) port: Number,
    pub(super) weight: Option<Number>,
    #[serde(default)]
    pub(super) tags: Vec<String>,
    #[serde(default)]
    pub(super) meta: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) check: Tables<CheckTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CheckTable {
    pub(super) tcp: Option<Spanned<String>>,
    pub(super) http: Option<Spanned<String>>,
    pub(super) grpc: Option<Spanned<String>>,
    pub(super) command: Option<Spanned<Words>>,
    pub(super) ttl: Option<Spanned<Period>>,
    pub(super) id: Option<Spanned<String>>,
    pub(super) name: Option<Spanned<String>>,
    pub(super) interval: Option<Spanned<Period>>,
    pub(super) timeout: Option<Spanned<Period>>,
    pub(super) failures: Option<Threshold>,
    pub(super) successes: Option<Threshold>,
    pub(super) method: Option<Spanned<String>>,
    pub(super) headers: Option<BTreeMap<String, String>>,
    pub(super) body: Option<String>,
    pub(super) passing_statuses: Option<Spanned<Vec<Number>>>,
    pub(super) warning_statuses: Option<Spanned<Vec<Number>>>,
    pub(super) follow_redirects: Option<bool>,
    pub(super) tls: Option<bool>,
    pub(super) ca_file: Option<Spanned<PathBuf>>,
    pub(super) tls_skip_verify: Option<bool>,
    pub(super) tls_server_name: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsulTable {
    pub(super) name: Option<Spanned<String>>,
    pub(super) address: Spanned<String>,
    pub(super) token: Option<Spanned<String>>,
    pub(super) token_file: Option<Spanned<PathBuf>>,
    pub(super) ca_file: Option<Spanned<PathBuf>>,
}

/// An array of tables, whose error says so in TOML's words.
pub(super) struct Tables<T>(pub(super) Vec<Spanned<T>>);

impl<T> Default for Tables<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Tables<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for Tables<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a heading in double brackets, such as [[service]] or [[service.check]]")
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, tables: A) -> Result<Self, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(tables)).map(Self)
    }
}

#[derive(Deserialize, Default, Clone, Copy)]
#[serde(try_from = "toml::Value")]
pub(super) struct Number(pub(super) u16);

impl TryFrom<toml::Value> for Number {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let number = value.as_integer().and_then(|number| number.try_into().ok());
        number.map(Self).ok_or("expected a whole number from 0 to 65535, without quotes")
    }
}

#[derive(Deserialize, Clone, Copy)]
#[serde(try_from = "toml::Value")]
pub(super) struct Threshold(pub(super) u8);

impl TryFrom<toml::Value> for Threshold {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let count = value.as_integer().and_then(|count| NonZeroU8::new(count.try_into().ok()?));
        count
            .map(|count| Self(count.get()))
            .ok_or("expected a whole number from 1 to 255, without quotes")
    }
}

/// The text of a duration.
#[derive(Deserialize, Clone)]
#[serde(try_from = "toml::Value")]
pub(super) struct Period(pub(super) String);

impl TryFrom<toml::Value> for Period {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map(|text| Self(text.into()));
        text.ok_or("expected a duration with its unit in quotes, such as \"5s\"")
    }
}

#[derive(Deserialize, Clone)]
#[serde(try_from = "toml::Value")]
pub(super) struct Words(pub(super) Vec<String>);

impl TryFrom<toml::Value> for Words {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        value.try_into().map(Self).map_err(|_| {
            "expected a list of words in quotes, such as [\"pg_isready\", \"-q\"], since no shell runs it"
        })
    }
}
