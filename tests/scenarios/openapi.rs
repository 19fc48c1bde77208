//! The OpenAPI description. `tests/peers/schemathesis.rs` holds the answers against it.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::steady;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/server/src/http");

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => {
            let own = fields.get("$ref").and_then(Value::as_str);
            own.into_iter().chain(fields.values().flat_map(references)).collect()
        }
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn every_reference_resolves_and_every_parameter_that_a_handler_reads_is_described() {
    let cluster = steady(1).await;
    let description = cluster[0].get("/v1/openapi.json").send().await.json();
    let used = references(&description);
    for reference in &used {
        assert!(description.pointer(&reference[1..]).is_some(), "{reference}");
    }
    let paths = description["paths"].as_object().unwrap().values();
    let ids: Vec<_> = paths
        .flat_map(|path| path.as_object().unwrap().values())
        .map(|own| &own["operationId"])
        .collect();
    assert_eq!(ids.iter().map(|id| id.as_str().unwrap()).collect::<BTreeSet<_>>().len(), ids.len());

    let files = fs::read_dir(SOURCES).unwrap().map(|entry| entry.unwrap().path());
    let sources: String =
        files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect();
    let readers = ["text", "all", "flag", "number", "optional_number", "param", "parsed"];
    let calls = readers
        .iter()
        .flat_map(|reader| sources.split(&format!(".{reader}(\"")).skip(1).collect::<Vec<_>>());
    let read: BTreeSet<&str> = calls.map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(read.contains("dry_run"));
    for name in read {
        assert!(used.contains(&&*format!("#/components/parameters/{name}")), "{name}");
    }
}
