use std::time::Duration;

use muster_proto::v1::{CheckStatus, RelayRequest};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::*;

fn service(body: Value) -> Result<Definitions, String> {
    Definitions::of_service(body.to_string().as_bytes()).map_err(|error| error.to_string())
}

fn request(method: &str, target: &str) -> Result<Request, muster_proto::Error> {
    Request::parse(&RelayRequest {
        method: method.into(),
        target: target.into(),
        ..Default::default()
    })
}

#[test]
fn a_go_clients_zeros_count_as_absent() {
    let check = json!({
        "HTTP": "http://127.0.0.1/", "Interval": "1.5s", "TTL": "", "Args": null, "Header": null,
        "TLSSkipVerify": false, "SuccessBeforePassing": 0, "DeregisterCriticalServiceAfter": "1s",
    });
    let body = json!({"Name": "a", "Kind": "", "Connect": {"Native": false}, "Weights": null, "Check": check});
    let Definitions { services, checks, .. } = service(body).unwrap();
    assert_eq!((&*services[0].id, services[0].passing_weight), ("a", 1));
    assert_eq!((&*checks[0].id, checks[0].check.failures), ("service:a", Some(1)));
    assert_eq!(checks[0].deregister_after, Some(Duration::from_secs(60)));
    assert!(service(json!({"Name": "a", "Check": {}})).unwrap().checks.is_empty());
}

#[test]
fn a_refusal_names_its_field() {
    for (body, words) in [
        (json!({"Name": "a", "Address": "0.0.0.0"}), "Address"),
        (json!({"Name": "a", "Port": 65_536}), "Port"),
        (json!({"Name": "a", "Meta": {"a.b": "c"}}), "Meta: the key"),
        (json!({"Name": "a", "name": "b"}), "occurs twice"),
        (json!({"Name": "a", "Check": {"CheckID": "serfHealth", "TTL": "1s"}}), "is reserved"),
        (json!({"Name": "a", "Check": {"TTL": "1s", "Status": "fine"}}), "Check.Status"),
        (json!({"Name": "a", "Checks": [{"TTL": "1s"}, {"TTL": "soon"}]}), "Checks[1].TTL"),
    ] {
        let message = service(body).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn an_id_is_the_rest_of_its_path_and_the_terms_of_waiting_are_no_part_of_a_query() {
    let route = request("PUT", "/v1/agent/check/pass/service:a/b%20c").unwrap().route;
    assert_eq!(
        route,
        Route::Agent(AgentRoute::UpdateCheck("service:a/b c".into(), Some(CheckStatus::Passing)))
    );
    let watch =
        request("GET", "/v1/health/service/a?wait=1h&tag=x&token=t&dc=d&index=7&stale").unwrap();
    assert_eq!((watch.index, watch.wait), (7, Duration::from_secs(300)));
    assert_eq!(watch.target_with(&[]), "/v1/health/service/a?dc=d&tag=x");
}

fn document() -> impl Strategy<Value = Value> {
    let key = "Name|ID|Node|Service|service|Check|checks|TTL|HTTP|Interval|Weights|Passing|Meta|Port|Status|Address|KV|Verb|Key|Value|Flags|LockDelay";
    let text = "(1s|passing|set|a|\\PC{0,8})";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 6, move |inner| {
        let list = prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from);
        prop_oneof![list, prop::collection::vec((key, inner), 0..6).prop_map(Value::from_iter)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_body_is_taken_whole_or_refused_as_invalid(body in document()) {
        let bytes = body.to_string().into_bytes();
        let results = [
            Definitions::of_service(&bytes).map(|all| assert_eq!(all.services.len(), 1)),
            Definitions::of_check(&bytes).map(|all| assert_eq!(all.checks.len(), 1)),
            Definitions::of_file(body).map(drop),
            crate::operations_in(&bytes).map(drop),
            crate::operations_of_export(&bytes, "").map(drop),
            crate::session_in(&bytes, "n", |_| false).map(drop).or_else(|refusal| match refusal {
 crate::SessionRefusal::Malformed(error) => Err(error),
 crate::SessionRefusal::Ttl(_) => Ok(()),
}),
            CatalogRegistration::of_body(&bytes).map(|own| assert!(!own.node.is_empty())),
        ];
        for error in results.into_iter().filter_map(Result::err) {
            prop_assert_eq!(Reply::refusal(&error).status, 400);
        }
    }
}
