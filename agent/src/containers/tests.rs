use serde_json::{Value, json};

use super::labels::{Labelled, read};

/// A container in two networks, with these ports and these labels beside its service's name.
fn labelled(ports: Value, mut labels: Value) -> Result<Labelled, String> {
    labels.as_object_mut().unwrap().entry("muster.service.name").or_insert("web".into());
    let container = json!({
        "Id": "c0ffee",
        "Names": ["/linker/alias", "/shop_web_1"],
        "Labels": labels,
        "Ports": ports,
        "HostConfig": {"NetworkMode": "shop"},
        "NetworkSettings": {"Networks": {
            "other": {"IPAddress": "172.19.0.2"},
            "shop": {"IPAddress": "172.18.0.2"},
        }},
    });
    read(&serde_json::from_value(container).unwrap(), "n1")
}

fn published(ip: &str, on_host: u16, own: u16) -> Value {
    json!({"IP": ip, "PublicPort": on_host, "PrivatePort": own, "Type": "tcp"})
}

fn exposed(own: u16) -> Value {
    json!({"PrivatePort": own, "Type": "tcp"})
}

#[test]
fn a_container_is_at_its_published_port_or_else_at_its_own_address() {
    let everywhere = json!([published("::", 8080, 80), published("0.0.0.0", 8080, 80), exposed(9)]);
    let port = |text: &str| json!({"muster.service.port": text});
    for (ports, labels, place) in [
        (everywhere.clone(), json!({}), ":8080"),
        (everywhere.clone(), port("80"), ":8080"),
        (everywhere.clone(), port(" 80/tcp"), ":8080"),
        (everywhere.clone(), port("8080"), ":8080"),
        (everywhere.clone(), port("9"), "172.18.0.2:9"),
        (everywhere.clone(), port("80/udp"), "172.18.0.2:80"),
        (everywhere, json!({"muster.service.network": "other"}), "172.19.0.2:80"),
        (json!([published("10.0.0.7", 81, 80)]), json!({}), "10.0.0.7:81"),
        (json!([exposed(5432)]), json!({}), "172.18.0.2:5432"),
        (json!([]), port("6379"), "172.18.0.2:6379"),
        (json!([]), json!({}), "172.18.0.2:0"),
    ] {
        let Labelled { service, mistake, .. } = labelled(ports, labels.clone()).unwrap();
        let found = format!("{}:{}", service.row.address, service.row.port);
        assert_eq!((&*found, mistake), (place, None), "{labels}");
    }
}

#[test]
fn the_listed_tags_and_the_labels_of_traefik_become_tags() {
    let labels = json!({
        "muster.service.tags": "v1, http,,",
        "traefik.http.routers.web.rule": "Host(`a`, `b`)",
        "maintainer": "nobody",
    });
    let row = labelled(json!([]), labels).unwrap().service.row;
    assert_eq!(row.tags, ["v1", "http", "traefik.http.routers.web.rule=Host(`a`, `b`)"]);
    assert_eq!((&*row.id, &*row.alloc_id), ("web-shop_web_1-n1", "c0ffee"));
}

#[test]
fn a_mistake_in_a_label_is_named_and_no_label_runs_a_command() {
    let two = json!([exposed(80), exposed(443)]);
    for (ports, labels, words) in [
        (two, json!({}), "several ports, such as 80 and 443; choose one with the label"),
        (json!([]), json!({"muster.service.port": "http"}), "\"http\" is not a number"),
        (json!([]), json!({"muster.check.http": "/up"}), "needs the label muster.service.port"),
        (json!([]), json!({"muster.check.http": "ftp://a"}), "muster.check.http: expected a URL"),
        (json!([]), json!({"muster.service.network": "x"}), "has no address in \"x\""),
        (json!([]), json!({"muster.check.htp": "/"}), "did you mean \"muster.check.http\""),
        (json!([]), json!({"muster.check.command": "id"}), "has no effect"),
    ] {
        let Labelled { service, mistake, .. } = labelled(ports, labels).unwrap();
        assert!(mistake.as_ref().unwrap().contains(words), "{mistake:?}");
        assert_eq!(service.checks.iter().map(|own| own.kind()).collect::<Vec<_>>(), ["labels"]);
    }
    let refusal = labelled(json!([]), json!({"muster.service.name": "my web"})).err().unwrap();
    assert!(refusal.starts_with("muster.service.name: \"my web\" must be"), "{refusal}");
}
