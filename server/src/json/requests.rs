//! The bodies of writes. Unknown fields are refused, so that a misspelt `Port` cannot register
//! port 0, except where Nomad's own clients send more than muster keeps.

use std::collections::BTreeMap;

use muster_proto::check::{Check, Problems};
use muster_proto::limits::{INSTANCES_PER_REQUEST, PROBLEMS_LISTED};
use muster_proto::v1::*;
use muster_proto::{Error, message, parse_duration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde::de::value::MapDeserializer;
use serde_json::Value;

use super::admission::ListBody;
use super::decode::{self, Object, one_line, or_empty};
use crate::pipeline::Problem;

type Map = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct RegistrationBody<Row> {
    #[serde(default = "Vec::new")]
    services: Vec<Row>,
}

/// Three bytes of JSON decode to hundreds as a row, so a long body's rows are counted first.
fn check_row_count(text: &str) -> Result<(), Error> {
    let count = match text.len() {
        ..INSTANCES_PER_REQUEST => 0,
        _ => decode::parse::<RegistrationBody<IgnoredAny>>(text)?.services.len(),
    };
    let mut problems = Problems::default();
    problems.batch_size(count);
    problems.into_result()
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct InstanceBody {
    #[serde(rename = "ID")]
    id: String,
    service_name: String,
    namespace: String,
    #[serde(rename = "NodeID")]
    node_id: String,
    datacenter: String,
    #[serde(rename = "JobID")]
    job_id: String,
    #[serde(rename = "AllocID")]
    alloc_id: String,
    #[serde(deserialize_with = "or_empty")]
    tags: Vec<String>,
    address: String,
    port: Number<16>,
    #[serde(deserialize_with = "or_empty")]
    meta: Map,
    weight: Option<Number<16>>,
    #[serde(rename = "TTL")]
    ttl: Option<Millis>,
    /// Counts only without `Failure`, so that a row which was read can be sent back.
    status: Option<Status>,
    failure: Option<String>,
    initializers: Option<Object<ListBody>>,
    #[serde(rename = "CreateIndex")]
    _create_index: IgnoredAny,
    #[serde(rename = "ModifyIndex")]
    _modify_index: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passing,
    Critical,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Millis(pub(super) u64);

impl TryFrom<Value> for Millis {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.as_str() {
            Some("") => Ok(Self(0)),
            Some(text) if text.starts_with('-') => Err("must not be negative".into()),
            // Rounded up, since zero would mean for ever.
            Some(text) => Ok(Self(parse_duration(text)?.as_nanos().div_ceil(1_000_000) as u64)),
            None => Err(format!("must be a duration in quotes, such as \"30s\", not {value}")),
        }
    }
}

/// A whole number of `BITS` bits, whose errors speak of its range and not of a Rust type.
#[derive(Default, Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Number<const BITS: u32>(u32);

impl<const BITS: u32> TryFrom<Value> for Number<BITS> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let max = u32::MAX >> (32 - BITS);
        let number = value.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|&n| n <= max);
        number
            .map(Self)
            .ok_or_else(|| format!("must be a whole number from 0 to {max}, not {value}"))
    }
}

impl InstanceBody {
    fn into_instance(self, default_namespace: &str) -> Instance {
        message!(Instance {
            id: self.id,
            service_name: self.service_name,
            namespace: if self.namespace.is_empty() {
                default_namespace.into()
            } else {
                self.namespace
            },
            node_id: self.node_id,
            datacenter: self.datacenter,
            job_id: self.job_id,
            alloc_id: self.alloc_id,
            tags: self.tags,
            address: self.address,
            port: self.port.0,
            meta: self.meta,
            weight: self.weight.map(|weight| weight.0),
            ttl_ms: self.ttl.map_or(0, |ttl| ttl.0),
            initializers: self.initializers.map(|Object(list)| list.into()),
            failure: match (self.failure, self.status) {
                (None, Some(Status::Critical)) => "reported as critical".into(),
                (failure, _) => failure.unwrap_or_default(),
            },
        })
    }

    /// Keeps the fields that decode, and reports each one that does not.
    fn salvage(row: usize, value: Value, problems: &mut Vec<Problem>) -> Self {
        let mut report = |field: String, cause: String| {
            if problems.len() <= PROBLEMS_LISTED {
                problems.push(Problem { field: one_line(&field), cause: one_line(&cause) });
            }
        };
        let Value::Object(mut fields) = value else {
            report(format!("Services[{row}]"), "must be an object".into());
            return Self::default();
        };
        fields.retain(|name, value| {
            let alone = MapDeserializer::new([(name.as_str(), &*value)].into_iter());
            let failure: Option<serde_json::Error> = Self::deserialize(alone).err();
            failure
                .map(|error| report(format!("Services[{row}].{name}"), error.to_string()))
                .is_none()
        });
        Self::deserialize(Value::Object(fields)).unwrap_or_default()
    }
}

/// The registration in `bytes`, and every field of it that did not decode.
pub(crate) fn registration(
    bytes: &[u8],
    default_namespace: &str,
) -> Result<(RegisterInstancesRequest, Vec<Problem>), Error> {
    let text = decode::text(bytes)?;
    check_row_count(&text)?;
    let mut problems = Vec::new();
    let rows = match decode::parse::<RegistrationBody<Object<InstanceBody>>>(&text) {
        Ok(body) => body.services.into_iter().map(|Object(row)| row).collect(),
        Err(first_error) => {
            let values = decode::parse::<RegistrationBody<Value>>(&text)?.services.into_iter();
            let rows = values
                .enumerate()
                .map(|(row, value)| InstanceBody::salvage(row, value, &mut problems));
            let rows: Vec<_> = rows.collect();
            // A repeated key, which the second reading does not see.
            if problems.is_empty() {
                return Err(first_error);
            }
            rows
        }
    };
    let instances = rows.into_iter().map(|row| row.into_instance(default_namespace)).collect();
    Ok((RegisterInstancesRequest { instances }, problems))
}

/// Reads a file that holds the body of `PUT /v1/services`.
pub fn registration_from_file(
    bytes: &[u8],
    default_namespace: &str,
) -> Result<Vec<Instance>, Error> {
    let (request, undecoded) = registration(bytes, default_namespace)?;
    let mut problems = Problems::default();
    undecoded.iter().for_each(|problem| problems.invalid(&problem.field, &problem.cause));
    // Here too, since an error over gRPC has room for fewer problems.
    request.check(&mut problems);
    problems.into_result().map(|()| request.instances)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NamespaceBody {
    name: String,
    description: String,
    #[serde(deserialize_with = "or_empty")]
    meta: Map,
}

impl From<NamespaceBody> for PutNamespaceRequest {
    fn from(NamespaceBody { name, description, meta }: NamespaceBody) -> Self {
        Self { name, description, meta }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct NodeBody {
    name: String,
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "SecretID")]
    secret: String,
    datacenter: String,
    #[serde(deserialize_with = "or_empty")]
    attributes: Map,
    #[serde(deserialize_with = "or_empty")]
    links: Map,
    session: String,
    contract: Number<32>,
    tool_runner: String,
    #[serde(deserialize_with = "or_empty")]
    accounts: BTreeMap<String, Number<32>>,
    report: Option<Object<ReportBody>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct ReportBody {
    declaration_index: u64,
    problems: Vec<String>,
    warnings: Vec<String>,
    changes: Vec<String>,
}

impl From<NodeBody> for RegisterNodeRequest {
    fn from(body: NodeBody) -> Self {
        let NodeBody {
            name, id, secret, datacenter, attributes, links, session, tool_runner, ..
        } = body;
        let accounts = body.accounts.into_iter().map(|(name, uid)| (name, uid.0)).collect();
        let report = body.report.map(
            |Object(ReportBody { declaration_index, problems, warnings, changes })| {
                message!(HostReport { declaration_index, problems, warnings, changes })
            },
        );
        let contract = body.contract.0;
        Self {
            name,
            id,
            secret,
            datacenter,
            attributes,
            links,
            session,
            contract,
            tool_runner,
            accounts,
            report,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct HeartbeatBody {
    pub(crate) session: String,
}

/// `Enable` is required, or an empty body would end a drain.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(crate) struct DrainBody {
    pub(crate) enable: bool,
    #[serde(default)]
    pub(crate) reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct IdentityBody {
    #[serde(deserialize_with = "or_empty")]
    pool: String,
    #[serde(rename = "UID")]
    uid: Option<Number<32>>,
    force: bool,
}

impl IdentityBody {
    pub(crate) fn named(self, name: String) -> EnsureIdentityRequest {
        EnsureIdentityRequest {
            name,
            pool: self.pool,
            uid: self.uid.map(|uid| uid.0),
            force: self.force,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct PoolBody {
    ranges: Vec<Object<RangeBody>>,
    prefix: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct RangeBody {
    low: Number<32>,
    high: Number<32>,
}

impl PoolBody {
    pub(crate) fn named(self, name: String) -> PutPoolRequest {
        let ranges =
            self.ranges.iter().map(|Object(range)| Range::new(range.low.0, range.high.0)).collect();
        PutPoolRequest { name, ranges, prefix: self.prefix, extend: false }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct ResumeBody {
    next: Number<32>,
}

impl ResumeBody {
    pub(crate) fn named(self, name: String) -> ResumePoolRequest {
        ResumePoolRequest { name, next: self.next.0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text =
            "{\"Services\": [\r\n{\"ID\": \"é\", \"ServiceName\": \"web\", \"Tags\": null}]}\r\n";
        let clean = registration_from_file(text.as_bytes(), "default").unwrap();
        let marked = format!("\u{feff}{text}");
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(registration_from_file(marked.as_bytes(), "default").unwrap(), clean);
        assert_eq!(registration_from_file(&utf16, "default").unwrap(), clean);
        let latin1 = registration_from_file(b"{\"Services\": [{\"ID\": \"\xe9\"}]}", "default");
        assert!(latin1.unwrap_err().message().contains("UTF-8"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_body_decodes_or_is_invalid(
            fields in r#"("(ID|Port|Tags|Meta|Status|TTL|\\n|\PC)":(1|-1|1e99|null|"a"|\[1\]|\{\}),){0,5}"#,
            noise in any::<Vec<u8>>(),
        ) {
            let row = format!(r#"{{"Services":[{{{fields}"Address":""}}]}}"#);
            for bytes in [row.as_bytes(), &noise] {
                if let Err(error) = registration_from_file(bytes, "") {
                    prop_assert_eq!(error.reason(), Reason::Invalid);
                    prop_assert!(!error.message().contains(|c: char| c.is_control() && c != '\n'));
                }
                let _ = decode::decode::<PoolBody>(bytes);
            }
        }
    }
}
