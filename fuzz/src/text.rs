//! The targets for what users write.

use std::time::Duration;

use muster_fsm::{GetDeclaration, GetService, Query, Rights};
use muster_proto::passwd::Gathered;
use muster_proto::v1::*;
use muster_proto::{format_duration, message, parse_duration};

use crate::leader::{UUID, assert_is_plain, assert_survives_a_restart, new_cluster, submit};

fn text_of(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}

pub(crate) fn duration(input: &[u8]) {
    match parse_duration(&text_of(input)) {
        Ok(duration) => {
            let written = Duration::from_millis(duration.as_millis() as u64);
            let read = parse_duration(&format_duration(duration)).unwrap();
            // The parser adds up in floating point, which is exact for about 100 days.
            assert!(read.abs_diff(written) < Duration::from_millis(1), "{read:?} {written:?}");
        }
        Err(message) => assert!(!message.contains(char::is_control)),
    }
}

pub(crate) fn filter(input: &[u8]) {
    let request = message!(GetServiceRequest { name: "web".into(), filter: text_of(input) });
    match GetService::try_from(request) {
        Ok(query) => {
            let mut state = new_cluster();
            let row = message!(Instance {
                id: "web-1".into(),
                service_name: "web".into(),
                tags: vec!["canary".into()],
                meta: [("zone".into(), "é".into())].into(),
            });
            assert!(submit(
                &mut state,
                message!(RegisterInstancesRequest { instances: vec![row] })
            ));
            query.answer(&state, &Rights::UNCHECKED);
        }
        Err(error) => assert!(!error.message().contains(char::is_control), "{error:?}"),
    }
}

pub(crate) fn policy(input: &[u8]) {
    let mut state = new_cluster();
    if submit(&mut state, message!(PutPolicyRequest { name: "p".into(), rules: text_of(input) })) {
        assert_survives_a_restart(&state);
    }
}

/// The input is a manifest. After a form feed follow the settings that it is assigned with.
pub(crate) fn manifest(input: &[u8]) {
    let text = text_of(input);
    let (manifest, settings) = text.split_once('\x0c').unwrap_or((&text, "{}"));
    let mut state = new_cluster();
    let module = message!(PutModuleRequest { name: "films".into(), manifest: manifest.into() });
    if !submit(&mut state, module) {
        return;
    }
    assert!(submit(&mut state, message!(RegisterNodeRequest { name: "host".into(), contract: 5 })));
    let assignment = message!(AssignModuleRequest {
        node_id: UUID.into(),
        module: "films".into(),
        settings: Some(settings.into()),
    });
    submit(&mut state, assignment);
    assert!(GetDeclaration { node_id: UUID.into() }.answer(&state, &Rights::UNCHECKED).is_some());
    assert_survives_a_restart(&state);
}

pub(crate) fn passwd(input: &[u8]) {
    let mut gathered = Gathered::default();
    gathered.add("passwd", input);
    match gathered.finish() {
        Ok(accounts) => {
            let mut state = new_cluster();
            submit(&mut state, message!(ImportIdentitiesRequest { accounts }));
            assert_survives_a_restart(&state);
        }
        Err(error) => assert_is_plain(&error),
    }
}
