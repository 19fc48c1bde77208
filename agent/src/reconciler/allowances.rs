//! The keys of a module that reach beyond its containers, and so need the host's consent.

use muster_proto::Quoted;
use muster_proto::module::{Container, RunsAs, check_container_key, check_networks};
use serde_json::{Value, json};

use super::module::Module;
use crate::config::HostConfig;

/// Each completes "it …".
pub(super) fn faults(module: &Module, config: &HostConfig) -> Vec<String> {
    // The cluster is not trusted to have refused a key that this release does not know.
    let mut malformed = check_networks(&module.declared.networks);
    let mut needed = Vec::new();
    for container in module.containers() {
        if let Value::Object(keys) = json!(container.extras) {
            malformed.extend(keys.iter().flat_map(|(key, value)| check_container_key(key, value)));
        }
        needed.extend(needed_by(container));
    }
    let is_foreign = |network: &Value| {
        !network["name"].is_null()
            || !(network["external"].is_null() || network["external"] == false)
    };
    needed.extend(module.declared.networks.values().any(is_foreign).then_some("networks"));
    needed.retain(|key| !config.allow.iter().any(|allowed| allowed == key));

    let mut faults: Vec<_> =
        malformed.iter().map(|cause| format!("is malformed: {cause}")).collect();
    faults.extend(needed.iter().map(|key| {
        format!(
            "reaches into the host with {key}; the agent's modules.allow can allow {}",
            Quoted(key)
        )
    }));
    if let Some(account) = module.declared.run_as.filter(|own| !config.run_as.contains(own)) {
        faults.push(format!("would run as {account}; the agent's modules.run_as can allow that"));
    }
    faults
}

/// The entries of `modules.allow` that the container needs.
fn needed_by(container: &Container<RunsAs>) -> impl Iterator<Item = &'static str> {
    let keys = json!(container.extras.passed_on);
    let is_set = |value: &Value| !value.is_null() && *value != json!([]) && *value != json!({});
    let only_restricts = |option: &Value| {
        option.as_str().is_some_and(|text| {
            ["no-new-privileges", "no-new-privileges:true", "no-new-privileges=true"]
                .contains(&text)
        })
    };
    let options = &keys["security_opt"];
    let is_confined = options.as_array().is_some_and(|all| all.iter().all(only_restricts));
    let gpus = &keys["deploy"]["resources"]["reservations"]["devices"];
    let mode = container.extras.network_mode.as_deref().unwrap_or_default();
    let needs = [
        ("devices", is_set(&keys["devices"]) || is_set(gpus)),
        ("cap_add", is_set(&keys["cap_add"])),
        ("group_add", is_set(&keys["group_add"])),
        ("sysctls", is_set(&keys["sysctls"])),
        ("runtime", is_set(&keys["runtime"])),
        ("security_opt", is_set(options) && !is_confined),
        ("network_mode", mode == "host" || mode.starts_with("container:")),
    ];
    needs.into_iter().filter(|(_, is_needed)| *is_needed).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use muster_proto::module::Declaration;

    use super::*;
    use crate::config::ALLOWABLE;

    fn faults_of(mut container: Value, mut module: Value, config: &HostConfig) -> String {
        for (key, value) in [("module", "m"), ("type", "container"), ("id", "c"), ("image", "i")] {
            container[key] = value.into();
        }
        module["module"] = "m".into();
        let declaration = json!({"modules": [module], "resources": [container]});
        let declaration: Declaration = serde_json::from_value(declaration).unwrap();
        faults(&(&declaration).into(), config).join("\n")
    }

    #[test]
    fn each_key_that_reaches_into_the_host_needs_its_own_entry() {
        let gpu = json!({"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}});
        let none = json!({});
        for (key, container, module) in [
            ("devices", json!({"devices": ["/dev/dri"]}), &none),
            ("devices", json!({"deploy": gpu}), &none),
            ("cap_add", json!({"cap_add": "NET_ADMIN"}), &none),
            ("group_add", json!({"group_add": ["video"]}), &none),
            ("sysctls", json!({"sysctls": {"a": "1"}}), &none),
            ("runtime", json!({"runtime": "nvidia"}), &none),
            ("security_opt", json!({"security_opt": ["seccomp:unconfined"]}), &none),
            ("network_mode", json!({"network_mode": "host"}), &none),
            ("network_mode", json!({"network_mode": "container:x"}), &none),
            ("networks", json!({}), &json!({"networks": {"n": {"external": "yes"}}})),
            ("networks", json!({}), &json!({"networks": {"n": {"name": "other"}}})),
        ] {
            let (own, others) = ALLOWABLE.map(String::from).into_iter().partition(|own| own == key);
            let with = |allow| {
                let config = HostConfig { allow, ..HostConfig::default() };
                faults_of(container.clone(), module.clone(), &config)
            };
            assert!(with(others).ends_with(&format!("can allow \"{key}\"")), "{container}");
            assert_eq!(with(own), "");
        }
    }

    #[test]
    fn nothing_allows_a_key_that_is_not_known() {
        let config =
            HostConfig { allow: ALLOWABLE.map(Into::into).into(), ..HostConfig::default() };
        for container in [json!({"privileged": true}), json!({"pid": "host"}), json!({"user": "0"})]
        {
            assert!(faults_of(container, json!({}), &config).starts_with("is malformed"));
        }
        let network = json!({"networks": {"n": {"driver": "macvlan"}}});
        assert!(faults_of(json!({}), network, &config).starts_with("is malformed"));
        let harmless = json!({"security_opt": ["no-new-privileges:true"], "network_mode": "none"});
        assert_eq!(faults_of(harmless, json!({}), &HostConfig::default()), "");
    }
}
