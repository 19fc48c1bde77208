//! Replays requests that were recorded against Consul.

use std::collections::BTreeMap;
use std::time::Instant;

use muster_harness::{ConsulApi, Reply, eventually};
use serde_json::{Value, json};

use super::{Agent, cluster};

/// An answer may have more fields than the recording, and may lack those that are null there.
fn covers(actual: &Value, expected: &Value, in_any_order: bool) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| covers(&actual[key], value, in_any_order))
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            let mut left: Vec<&Value> = actual.iter().collect();
            expected.iter().all(|wanted| {
                let found = left.iter().position(|own| covers(own, wanted, in_any_order));
                found.filter(|at| in_any_order || *at == 0).map(|at| left.remove(at)).is_some()
            })
        }
        _ => actual == expected,
    }
}

/// The recording leaves out the check `serfHealth`.
fn without_serf(value: Value) -> Value {
    match value {
        Value::Array(rows) => rows
            .into_iter()
            .filter(|row| row["CheckID"] != "serfHealth")
            .map(without_serf)
            .collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, own)| (key, without_serf(own))).collect()
        }
        other => other,
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|letter| letter.try_into().unwrap()).collect()
}

/// A variable that is a whole string in the case keeps its type.
fn filled(case: &Value, saved: &BTreeMap<String, Value>) -> Value {
    let fill = |text: String, (name, value): (&String, &Value)| {
        let text = text.replace(&format!("\"${{{name}}}\""), &value.to_string());
        text.replace(&format!("${{{name}}}"), value.to_string().trim_matches('"'))
    };
    serde_json::from_str(&saved.iter().fold(case.to_string(), fill)).unwrap()
}

async fn attempt(api: &ConsulApi, case: &Value) -> Result<Reply, Reply> {
    let text = |key: &str| case[key].as_str();
    let mut request = api.request(text("method").unwrap(), &text("path").unwrap()["/v1/".len()..]);
    for (name, value) in case["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap());
    }
    if let Some(body) = case.get("send") {
        request = request.json(body.clone());
    }
    if let Some(body) = text("send_text") {
        request = request.body(latin_1(body).repeat(case["times"].as_u64().unwrap_or(1) as usize));
    }
    let began = Instant::now();
    let reply = request.send().await;
    let has_body = |expected: &Value| {
        let body = serde_json::from_slice(&reply.body).map(without_serf);
        body.is_ok_and(|body| covers(&body, expected, case["any_order"] == true))
    };
    let is_above = |least: &Value| {
        reply.consul_index() > number(least)
            && reply.header("x-consul-knownleader") == Some("true")
            && reply.header("x-consul-lastcontact").is_some_and(|ms| ms.parse::<u64>().is_ok())
    };
    let matches = [&case["status"], &case["or_status"]].contains(&&json!(reply.status))
        && case.get("body").is_none_or(has_body)
        && text("text").is_none_or(|whole| reply.body == latin_1(whole))
        && text("error").is_none_or(|start| reply.text().starts_with(start))
        && case.get("index_above").is_none_or(is_above)
        && case.get("index").is_none_or(|index| reply.consul_index() == number(index))
        && case["blocks"].as_f64().is_none_or(|least| began.elapsed().as_secs_f64() >= least);
    if matches { Ok(reply) } else { Err(reply) }
}

#[tokio::test]
async fn an_agent_and_a_follower_answer_every_recorded_case() {
    let recording: Value =
        serde_json::from_str(include_str!("../../fixtures/consul-cases.json")).unwrap();
    let mut cluster = cluster(3).start().await;
    let agent = Agent::start(&mut cluster, &[]).await;
    let follower = &cluster[cluster.follower().await].consul;
    let mut saved = BTreeMap::new();
    for case in recording["cases"].as_array().unwrap() {
        let case = filled(case, &saved);
        let api = if case["to"] == "agent" { &agent.api } else { follower };
        let reply = if case["settles"] == true {
            eventually(&case.to_string(), async || attempt(api, &case).await).await
        } else {
            attempt(api, &case).await.unwrap_or_else(|reply| panic!("{case}: {reply:?}"))
        };
        for (name, source) in case["save"].as_object().into_iter().flatten() {
            let value = match source.as_str().unwrap() {
                "X-Consul-Index" => reply.consul_index().into(),
                path => {
                    reply.json().pointer(&format!("/{}", path.replace('.', "/"))).unwrap().clone()
                }
            };
            saved.insert(name.clone(), value);
        }
    }
}
