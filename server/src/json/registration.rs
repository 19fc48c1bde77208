//! The body of a registration, with every field of it that does not decode.

use muster_proto::check::{Check, Problems};
use muster_proto::limits::{INSTANCES_PER_REQUEST, PROBLEMS_LISTED};
use muster_proto::v1::*;
use muster_proto::{Error, message};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde::de::value::MapDeserializer;
use serde_json::Value;
use serde_json::value::RawValue;

use super::admission::ListBody;
use super::decode::{self, Ignored, Millis, Number, Object, one_line, or_empty};
use super::requests::Map;
use crate::wire::forward::Problem;

/// Finding all the mistakes of a row takes many times its size. A longer row gets only the first.
const SALVAGED_ROW_BYTES: usize = 128 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
#[schemars(rename = "RegistrationBody")]
pub(crate) struct RegistrationBody<Row = InstanceBody> {
    #[serde(default = "Vec::<Row>::new")]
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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct InstanceBody {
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
    warning: Option<String>,
    #[serde(deserialize_with = "or_empty")]
    checks: Vec<Object<CheckBody>>,
    initializers: Option<Object<ListBody>>,
    #[serde(rename = "CreateIndex")]
    _create_index: Ignored,
    #[serde(rename = "ModifyIndex")]
    _modify_index: Ignored,
    #[serde(rename = "Drain")]
    _drain: Ignored,
    #[serde(rename = "DrainReason")]
    _drain_reason: Ignored,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct CheckBody {
    #[serde(rename = "ID")]
    id: String,
    status: Status,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "Type")]
    kind: String,
    #[serde(default)]
    output: String,
    #[serde(default)]
    notes: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passing,
    Warning,
    Critical,
}

impl From<Object<CheckBody>> for HealthCheck {
    fn from(Object(body): Object<CheckBody>) -> Self {
        let CheckBody { id, status, name, kind, output, notes } = body;
        let status = match status {
            Status::Passing => CheckStatus::Passing,
            Status::Warning => CheckStatus::Warning,
            Status::Critical => CheckStatus::Critical,
        };
        message!(HealthCheck { id, name, kind, status: status.into(), output, notes })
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
            warning: match (self.warning, self.status) {
                (None, Some(Status::Warning)) => "reported with a warning".into(),
                (warning, _) => warning.unwrap_or_default(),
            },
            checks: self.checks.into_iter().map(Into::into).collect(),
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
            let texts = decode::parse::<RegistrationBody<Box<RawValue>>>(&text)?.services;
            let mut rows = Vec::new();
            for (row, text) in texts.iter().map(|text| text.get()).enumerate() {
                let value = (text.len() <= SALVAGED_ROW_BYTES).then(|| serde_json::from_str(text));
                let Some(Ok(value)) = value else { return Err(first_error) };
                rows.push(InstanceBody::salvage(row, value, &mut problems));
            }
            // A repeated key, which the second reading does not see.
            if problems.is_empty() {
                return Err(first_error);
            }
            rows
        }
    };
    let instances = rows.into_iter().map(|row| row.into_instance(default_namespace)).collect();
    Ok((RegisterInstancesRequest { instances, if_index: None }, problems))
}

/// Reads a file that holds the body of `PUT /v1/services`.
pub fn registration_from_file(
    bytes: &[u8],
    default_namespace: &str,
) -> Result<Vec<Instance>, Error> {
    let (request, undecoded) = registration(bytes, default_namespace)?;
    let mut problems = Problems::default();
    for problem in undecoded.iter() {
        problems.invalid(&problem.field, &problem.cause);
    }
    // Here too, since an error over gRPC has room for fewer problems.
    request.check(&mut problems);
    problems.into_result().map(|()| request.instances)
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
                let _ = decode::decode::<crate::json::PoolBody>(bytes);
            }
        }
    }
}
