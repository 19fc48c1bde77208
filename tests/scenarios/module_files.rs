//! From the files that users have to stored modules, through the command line.

use std::fs;

use muster_client::{InitializerRule, InitializerSpec, NodeSpec, query};
use muster_harness::Cluster;
use serde_json::{Value, json};

use crate::steady;

const COMPOSE: &str = r#"
version: "3.8"
x-common: &common
  restart: unless-stopped
  logging: {driver: json-file, options: {max-size: 10m}}
services:
  films:
    <<: *common
    image: films:${TAG:-1.10}
    container_name: films
    environment: [PUID=1000, PGID=100, TZ, UMASK=022, "DB_URL=pg://films:${DB_PASSWORD}@db", "PRICE=5$$"]
    ports: [{target: 8096, published: "80"}, "${NO_PORT}:1"]
    volumes: ["./config:/config:cached", "/tank/media:/media", "/etc/localtime:/etc/localtime:ro", /cache]
    depends_on: [db, builder]
    deploy: {replicas: 2, resources: {limits: {memory: 1g}}}
    privileged: true
  db:
    image: postgres
    user: "999"
    environment: {POSTGRES_PASSWORD_FILE: /run/secrets/db, ON: no}
    secrets: [db]
    volumes: [{type: volume, source: data, target: /data}, {type: tmpfs, target: /tmp}]
  builder:
    build: .
volumes:
  data:
secrets:
  db: {file: db.txt}
configs:
  unused: {file: x}
---
"#;

fn write(cluster: &Cluster, name: &str, text: &str) {
    let path = cluster.dir().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn manifest(name: &str, image: &str) -> String {
    format!("module: {name}\nresources: [{{id: app, type: container, image: '{image}'}}]")
}

/// The exit code, and all that the command says on standard error.
async fn verdict_of(cluster: &Cluster, args: &[&str]) -> (i32, String) {
    let output = cluster.cli(args).await;
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn an_import_carries_a_stack_over_names_what_it_leaves_and_prints_no_secret() {
    let cluster = steady(1).await;
    write(&cluster, "My Media/compose.yml", &COMPOSE.replace('\n', "\r\n"));
    write(&cluster, "My Media/.env", "\u{feff}TZ=Europe/Oslo\nDB_PASSWORD='hunter2'\n");
    write(&cluster, "My Media/config/settings", "");
    let home = cluster.dir().canonicalize().unwrap().join("My Media").display().to_string();
    let output = cluster.cli(&["module", "import", "My Media/compose.yml"]).await;
    let [text, notes] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success() && !format!("{text}{notes}").contains("hunter2"), "{notes}");
    let left_out =
        ["container_name", "privileged", "replicas", "NO_PORT", "\"builder\"", "configs"];
    for words in left_out.into_iter().chain(["set DB_URL in", "ran as 1000:100", "read_only_paths"])
    {
        assert!(notes.contains(words), "{words}: {notes}");
    }

    write(&cluster, "media.yaml", &text);
    cluster.cli_ok(&["module", "apply", "media.yaml"]).await;
    let stored = cluster[0].get("/v1/module/mymedia").send().await.json()["Manifest"].take();
    let expected = json!({
        "module": "mymedia",
        "accesses": [{"id": "media", "path": "/tank/media", "mode": "read-write"}],
        "secrets": {"db": {"file": format!("{home}/db.txt")}},
        "resources": [
            {"type": "directory", "id": "config", "path": format!("{home}/config")},
            {"type": "directory", "id": "secrets"},
            {"type": "container", "id": "db", "image": "postgres", "identity": {"user": "run"},
             "env": {"POSTGRES_PASSWORD_FILE": "/run/secrets/db", "ON": "no"},
             "secrets": [{"source": "db"}], "volumes": ["data:/data"], "tmpfs": ["/tmp"]},
            {"type": "container", "id": "films", "image": "films:1.10",
             "identity": {"user": "env:PUID", "group": "env:PGID"},
             "env": {"TZ": "Europe/Oslo", "UMASK": "022", "PRICE": "5$"},
             "env_file": [{"path": "${dir:secrets}/films.env"}], "ports": ["80:8096"],
             "volumes": ["${dir:config}:/config", "${access:media}:/media",
                         "/etc/localtime:/etc/localtime:ro", "films-cache:/cache"],
             "depends_on": {"db": {"condition": "service_started"}}, "restart": "unless-stopped",
             "logging": {"driver": "json-file", "options": {"max-size": "10m"}},
             "deploy": {"resources": {"limits": {"memory": "1g"}}}},
        ],
    });
    assert_eq!(stored, expected);

    let only = cluster
        .cli_ok(&["module", "import", "My Media/compose.yml", "--service", "db", "--json"])
        .await;
    let only: Value = serde_json::from_str(&only).unwrap();
    let renamed =
        verdict_of(&cluster, &["module", "import", "My Media/compose.yml", "--name", "new"])
            .await
            .1;
    assert!(renamed.contains("starts empty as new_data; its data is in mymedia_data"), "{renamed}");
    assert_eq!(
        json!([only["module"], only["resources"]]),
        json!(["db", [expected["resources"][2]]])
    );
    assert_eq!(verdict_of(&cluster, &["module", "import", "media.yaml"]).await.0, 2);

    for (file, flags) in
        [("shown.yaml", &[][..]), ("shown.json", &[]), ("object.json", &["--json"])]
    {
        write(
            &cluster,
            file,
            &cluster.cli_ok(&[&["module", "show", "mymedia"], flags].concat()).await,
        );
        assert!(
            cluster.cli_ok(&["module", "apply", file]).await.ends_with("at revision 1\n"),
            "{file}"
        );
    }
}

#[tokio::test]
async fn a_directory_is_applied_only_if_all_of_it_is_sound_and_a_dry_run_shows_what_would_change() {
    let cluster = steady(1).await;
    let client = cluster.client();
    write(&cluster, "all/a.yaml", &manifest("a", "a:1"));
    write(&cluster, "all/b.YML", &manifest("b", "b:1"));
    write(&cluster, "all/README", "no manifest");
    write(&cluster, "twin.yaml", &manifest("a", "a:2"));
    write(&cluster, "twice.yaml", "module: a\nmodule: b");
    let (code, said) =
        verdict_of(&cluster, &["module", "apply", "all", "twin.yaml", "twice.yaml"]).await;
    assert!(code == 2 && said.lines().count() == 2 && !said.contains("Policy"), "{said}");
    assert!(client.read(query::Modules::all()).await.unwrap().value.is_empty());
    assert_eq!(
        cluster.cli_ok(&["module", "apply", "all", "--request-id", "1"]).await.lines().count(),
        2
    );

    for name in ["follows", "held"] {
        client.register_node(NodeSpec::new(name).contract(6)).await.unwrap();
    }
    cluster.cli_ok(&["module", "assign", "a", "follows"]).await;
    cluster.cli_ok(&["module", "assign", "a", "held", "--revision", "1"]).await;
    write(&cluster, "settings.yaml", "containers: {app: {env: [A=b]}}");
    cluster.cli_ok(&["module", "assign", "a", "held", "--settings", "settings.yaml"]).await;
    let plan = cluster.cli_ok(&["module", "apply", "--dry-run", "twin.yaml", "all/b.YML"]).await;
    let changed: Vec<_> =
        plan.lines().filter(|line| line.starts_with("- ") || line.starts_with("+ ")).collect();
    assert!(changed.len() == 2 && changed[1].contains("a:2"), "{plan}");
    let end = "would change: follows\nnodes that are held at a revision: held\nmodule \"b\" would stay at revision 1\n";
    assert!(plan.ends_with(end), "{plan}");
    assert_eq!(client.read(query::Module::named("a")).await.unwrap().value.unwrap().revision, 1);
    let released = cluster.cli_ok(&["module", "assign", "a", "held", "--revision", "newest"]).await;
    assert!(released.contains("follows module"));
}

#[tokio::test]
async fn a_manifest_that_an_initializer_has_failed_is_a_failure_until_it_is_corrected() {
    let cluster = steady(1).await;
    let initializer = InitializerSpec::new("audit").rule(InitializerRule::any());
    cluster.client().put_initializer(initializer).await.unwrap();
    write(&cluster, "m.yaml", &manifest("m", "wrong"));
    cluster.cli_ok(&["module", "apply", "m.yaml"]).await;
    let verdict = json!({"Kind": "module", "ID": "m", "Failure": "unknown image"});
    cluster[0].put("/v1/initializer/audit/complete").json(verdict).send().await.json();
    for (command, code) in [(["module", "apply", "m.yaml"], 4), (["module", "show", "m"], 3)] {
        let (exit, said) = verdict_of(&cluster, &command).await;
        assert!(exit == code && said.contains("unknown image"), "{exit} {said}");
    }
    write(&cluster, "m.yaml", &manifest("m", "right"));
    let (exit, said) = verdict_of(&cluster, &["module", "apply", "m.yaml"]).await;
    assert!(exit == 0 && said.contains("waits for audit"), "{said}");
}

#[tokio::test]
async fn a_stack_that_has_never_run_is_imported_from_what_compose_prints() {
    let cluster = steady(1).await;
    let media =
        json!({"type": "volume", "source": "v", "target": "/v", "volume": {"subpath": "a"}});
    let config = json!({"type": "bind", "source": "./config", "target": "/c", "bind": {"create_host_path": true}});
    let app = json!({"image": "i", "networks": {"default": null}, "volumes": [media, config],
        "devices": [{"source": "/dev/dri", "target": "/dev/dri", "permissions": "rwm"}]});
    let compose = json!({"name": "p", "services": {"app": app},
        "networks": {"default": {"name": "p_default"}}, "volumes": {"v": {"name": "p_v"}}});
    write(&cluster, "compose.json", &compose.to_string());
    let notes = verdict_of(&cluster, &["module", "import", "compose.json"]).await.1;
    assert!(
        notes.lines().count() == 2 && notes.contains("subpath") && notes.contains("starts empty"),
        "{notes}"
    );
    let text = cluster.cli_ok(&["module", "import", "compose.json"]).await;
    assert!(text.contains("/dev/dri:/dev/dri:rwm") && !text.contains("p_default"), "{text}");
}
