use std::time::Duration;

use muster_proto::check::{Check as _, Problems};
use muster_proto::message;
use muster_proto::v1::RegisterInstancesRequest;
use proptest::prelude::*;

use super::parse::PROBLEMS_LISTED;
use super::*;
use crate::checks::{Check, Probe, Probed};

const WEB: &str = r#"[[service]]
name = "web"
port = 8080
tags = ["http"]

[[service.check]]
tcp = "127.0.0.1:8080"
interval = "1s"

[[consul]]
address = "127.0.0.1:8500"
"#;

fn parse(texts: &[&str]) -> Result<Config, String> {
    let file = |(name, text): (char, &&str)| TomlFile {
        path: format!("{name}.toml").into(),
        text: (*text).into(),
    };
    Config::parse(&('a'..).zip(texts).map(file).collect::<Vec<_>>())
        .map_err(|error| error.to_string())
}

#[test]
fn what_is_left_out_gets_its_default() {
    let config = parse(&[WEB, "[[service]]\nname = 'web'\nport = 8080\naddress = '::1'"]).unwrap();
    let rows: Vec<_> =
        config.declared.services.iter().map(|service| service.clone().on_node("n1").row).collect();
    let places: Vec<_> =
        rows.iter().map(|row| (&*row.id, &*row.address, &*row.namespace, row.weight)).collect();
    assert_eq!(
        places,
        [("web-8080-n1", "", "default", Some(1)), ("web-..1-8080-n1", "::1", "default", Some(1))]
    );
    let (interval, timeout) = (Duration::from_secs(1), Duration::from_secs(2));
    let check = Check::Probed(Probed {
        probe: Probe::Tcp("127.0.0.1:8080".into()),
        interval,
        timeout,
        failures: 2,
        successes: 1,
        warms_up: false,
    });
    let checks = config.declared.services[0].clone().on_node("n1").checks;
    let named: Vec<_> = checks.iter().map(|own| (&*own.id, &*own.name, own.to_run())).collect();
    assert_eq!(named, [("service:web-8080-n1", "tcp", Some(&check))]);
    assert_eq!(
        (&*config.consuls[0].name, config.consuls[0].request.url.as_str()),
        ("default", "http://127.0.0.1:8500/")
    );
}

#[test]
fn the_example_is_sound() {
    let config = parse(&[&include_str!("../../../deploy/agent.toml")
        .replace("\n# [[", "\n[[")
        .replace("# address", "address")])
    .unwrap();
    assert_eq!((config.declared.services.len(), config.consuls.len()), (2, 1));
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (right, wrong, message) in [
        (
            "[[service]]\n",
            "[service]\n",
            "a.toml:1: invalid type: map, expected a heading in double brackets",
        ),
        ("name = \"web\"", "", "a.toml:1: missing field `name`"),
        ("\"web\"", "web", "a.toml:2: string values must be quoted"),
        ("\"web\"", "\"my web\"", "a.toml:2: name: \"my web\" must be 1 to 63 letters"),
        ("port = 8080", "prot = 8080", "a.toml:3: unknown field `prot`, expected one of `name`"),
        ("port = 8080", "port = 80800", "a.toml:3: expected a whole number from 0 to 65535"),
        ("port = 8080", "address = '0.0.0.0'", "a.toml:3: address: \"0.0.0.0\" is a wildcard"),
        ("\"127.0.0.1:8080\"", "':8080'", "a.toml:7: tcp: \":8080\" is not HOST:PORT"),
        ("tcp = \"127.0.0.1", "http = \"localhost", "a.toml:7: http: expected a URL"),
        ("interval = \"1s\"", "http = 'http://a'", "a.toml:6: a check needs exactly one of"),
        ("interval = \"1s\"", "method = 'HEAD'", "a.toml:6: method goes only with http"),
        ("tcp = \"127.0.0.1:8080\"", "ttl = '5s'", "a.toml:6: interval does not go with ttl"),
        ("tcp = \"127.0.0.1:8080\"", "grpc = '9090'", "a.toml:7: grpc: \"9090\" is neither"),
        ("tcp = \"127.0.0.1:8080\"", "command = 'ls -l'", "a.toml:7: expected a list of words"),
        ("tcp = \"127.0.0.1:8080\"", "command = []", "a.toml:7: command: must begin with a"),
        (
            "tcp = \"127.0.0.1:8080\"",
            "http = 'http://a'\npassing_statuses = [20]",
            "a.toml:8: passing_statuses: 20 is no HTTP status",
        ),
        (
            "tcp = \"127.0.0.1:8080\"",
            "http = 'http://a'\nheaders = { 'a b' = 'c' }",
            "a.toml:6: headers: \"a b\" is no name of a header",
        ),
        (
            "tcp = \"127.0.0.1:8080\"",
            "http = 'http://a'\ntls_server_name = 'a'",
            "a.toml:6: tls_server_name needs an address that starts with https://",
        ),
        ("\"1s\"", "1", "a.toml:8: expected a duration with its unit"),
        ("\"1s\"", "'0s'", "a.toml:8: interval: expected a duration from 100ms to 1h"),
        ("interval = \"1s\"", "failures = 0", "a.toml:8: expected a whole number from 1 to 255"),
        (
            "8500\"",
            "8500\"\nca_file = 'ca.pem'",
            "a.toml:12: TLS settings need an address that starts with https://",
        ),
        ("8500\"", "8500\"\ntoken_file = 'absent'", "a.toml:12: token_file: cannot read absent"),
    ] {
        let error = parse(&[&WEB.replacen(right, wrong, 1)]).err().unwrap();
        assert!(error.starts_with(message) && error.lines().count() == 1, "{wrong}: {error}");
    }
}

#[test]
fn the_problems_of_all_files_come_together_and_are_bounded() {
    assert_eq!(
        parse(&[WEB, WEB, "oops = 1"]).err().unwrap(),
        "b.toml:1: service \"web\" repeats the one at a.toml:1; give it another port or id\n\
         b.toml:10: the Consul named \"default\" is also listed at a.toml:10\n\
         c.toml:1: unknown field `oops`, expected one of `service`, `consul`, `accounts`, `modules`, `docker`"
    );
    let flood = parse(&[&"[[service]]\nname = 'a'\n".repeat(5000)]).err().unwrap();
    assert!(flood.starts_with("a.toml: an agent takes at most 1000 services"), "{flood}");
    assert_eq!(flood.lines().count(), PROBLEMS_LISTED + 1);
}

#[test]
fn a_directory_is_read_as_editors_leave_it() {
    let dir = tempfile::TempDir::new().unwrap();
    let utf16: Vec<u8> =
        "\u{feff}[[service]]\r\nname = 'db'".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(dir.path().join("db.TOML"), utf16).unwrap();
    std::fs::write(dir.path().join("web.toml"), format!("\u{feff}{WEB}")).unwrap();
    for litter in [".#web.toml", "web.toml~", "web.toml.swp", "README"] {
        std::fs::write(dir.path().join(litter), b"\xff").unwrap();
    }
    let config = Sources::read(Some(dir.path())).unwrap().parse().unwrap();
    assert_eq!(
        config
            .declared
            .services
            .iter()
            .map(|service| &*service.row.service_name)
            .collect::<Vec<_>>(),
        ["db", "web"]
    );
}

proptest! {
    #[test]
    fn any_edit_gives_rows_that_the_cluster_takes_or_lines_that_name_the_file(
        at in 0..WEB.len(),
        cut in 0..4usize,
        insert in r#"[\[\]="'\n\r\t .:é\x00\x1b\\a-z0-9]{0,4}"#,
    ) {
        match parse(&[&format!("{}{insert}{}", &WEB[..at], &WEB[WEB.len().min(at + cut)..])]) {
            Ok(config) => for service in config.declared.services {
                let mut problems = Problems::default();
                message!(RegisterInstancesRequest { instances: vec![service.on_node("n1").row] }).check(&mut problems);
                prop_assert!(problems.is_empty());
            },
            Err(error) => {
                let is_sound = |line: &str| line.starts_with("a.toml:") && !line.contains(char::is_control);
                prop_assert!(error.split('\n').all(is_sound), "{error:?}");
            }
        }
    }
}
