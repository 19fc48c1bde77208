//! Programs that speak Consul's API, with only its address changed.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use muster_client::{Client, PolicySpec, Tls, TokenSpec};
use muster_harness::{Backend, Builder, Cluster, Host, Program, Request, eventually, require};
use serde_json::{Value, json};

use crate::prometheus::Prometheus;
use crate::{command, installed, port_of, words};

const RULES: &str = r#"
    namespace default { policy = read }
    service job { policy = write }
    service web { policy = write }
    node { policy = write }
    agent { policy = read }
    key_prefix "app/" { policy = write }
    session first { policy = write }
"#;

/// Three servers, and two agents that each have an instance of `web`.
struct Stage {
    cluster: Cluster,
    client: Client,
    /// Set if there is TLS and access control.
    token: Option<String>,
    /// The first agent's listener.
    address: String,
    agents: Vec<Program>,
    backends: Vec<Backend>,
}

impl Stage {
    async fn start(is_protected: bool, server_flags: &[&str]) -> Self {
        let builder = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).flag("--heartbeat-ttl", "6s");
        let mut cluster = builder.with_consul().plan();
        let dir = cluster.dir().to_owned();
        let tls = |holder: &str| {
            [("ca", "ca".into()), ("cert", holder.to_owned()), ("key", format!("{holder}-key"))]
                .map(|(flag, file)| format!("--tls-{flag}={}/{file}.pem", dir.display()))
        };
        let mut agent_flags = vec!["--address=127.0.0.1".to_owned()];
        let mut client = cluster.client();
        if is_protected {
            cluster.cli_ok(&["tls", "init", "--dir", ".", "--agent-host", "localhost"]).await;
            for server in &mut cluster.servers {
                server.flags.extend(tls("server").into_iter().chain(["--acl".into()]));
                server.flags.extend(server_flags.iter().map(ToString::to_string));
            }
            agent_flags.extend(tls("agent").into_iter().chain(["--token-file=admin".into()]));
            let files = ["ca.pem", "client.pem", "client-key.pem"].map(|file| dir.join(file));
            let tls = Tls::with_certificate(&files[0], &files[1], &files[2]).unwrap();
            client =
                Client::secure(cluster.servers.iter().map(|server| &server.rpc), &tls).unwrap();
            client = client.with_timeout(muster_harness::PATIENCE);
        }
        cluster.servers.iter_mut().for_each(|server| server.start());
        let mut token = None;
        if is_protected {
            let secret = client.bootstrap(None).await.unwrap().secret;
            fs::write(dir.join("admin"), &secret).unwrap();
            client = client.with_token(&secret);
            client.put_policy(PolicySpec::new("clients", RULES)).await.unwrap();
            token = Some(
                client.create_token(TokenSpec::client().policy("clients")).await.unwrap().secret,
            );
        }
        let address = cluster.ports.take();
        let mut stage =
            Self { cluster, client, token, address, agents: Vec::new(), backends: Vec::new() };
        stage
            .add_host(
                "first",
                [&agent_flags[..], &[format!("--consul-addr={}", stage.address)]].concat(),
            )
            .await;
        stage.add_host("second", agent_flags).await;
        stage
    }

    /// Its backend answers with its own port.
    async fn add_host(&mut self, name: &str, flags: Vec<String>) {
        let address = self.cluster.ports.take();
        let backend = Backend::start(&address, port_of(&address)).await;
        let host = Host::new(&self.cluster, name);
        let service = json!({"service": {
            "name": "web", "port": backend.port, "tags": ["traefik.http.routers.web.rule=Path(`/web`)"],
            "check": {"http": format!("http://{address}/"), "interval": "200ms"},
        }});
        fs::write(host.config.join("web.json"), service.to_string()).unwrap();
        let agent =
            host.start_agent(&self.cluster, &flags.iter().map(String::as_str).collect::<Vec<_>>());
        agent.says(1, "registered instances").await;
        self.agents.push(agent);
        self.backends.push(backend);
    }

    /// With the variables that Consul's clients read.
    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = command(program, &self.cluster);
        command.args(args).env("CONSUL_HTTP_ADDR", &self.address);
        if let Some(token) = &self.token {
            command.env("CONSUL_HTTP_TOKEN", token).env("CONSUL_CACERT", "ca.pem");
            command.env("CONSUL_HTTP_SSL", "true");
        }
        command
    }

    fn run(&self, name: &str, mut command: Command) -> Program {
        Program::start(&mut command, self.cluster.dir().join(format!("{name}.log")))
    }

    fn scheme(&self) -> &str {
        if self.token.is_some() { "https" } else { "http" }
    }

    fn traefik(&self, proxy: &str) -> Program {
        let mut traefik = command("traefik", &self.cluster);
        traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
        traefik.args([
            "--providers.providersThrottleDuration=200ms",
            &format!("--entrypoints.web.address={proxy}"),
        ]);
        let mut settings = vec![
            "watch=true".to_owned(),
            "refreshInterval=1h".into(),
            format!("endpoint.address={}", self.address),
            format!("endpoint.scheme={}", self.scheme()),
        ];
        if let Some(token) = &self.token {
            settings.extend([format!("endpoint.token={token}"), "endpoint.tls.ca=ca.pem".into()]);
        }
        traefik.args(settings.iter().map(|setting| format!("--providers.consulcatalog.{setting}")));
        self.run("traefik", traefik)
    }

    /// It asks a server, where the other programs ask an agent.
    fn prometheus(&mut self, server: usize) -> Prometheus {
        let address = &self.cluster[server].consul.0;
        let mut discovery =
            json!({"server": address, "scheme": self.scheme(), "refresh_interval": "1s"});
        if let Some(token) = &self.token {
            discovery["token"] = json!(token);
            discovery["tls_config"] = json!({"ca_file": "ca.pem"});
        }
        let config = json!({"scrape_configs": [{
            "job_name": "web",
            "consul_sd_configs": [discovery],
            "relabel_configs": [{
                "source_labels": ["__meta_consul_service", "__meta_consul_health"],
                "regex": "web;passing",
                "action": "keep",
            }],
        }]});
        Prometheus::start_program(&installed("PROMETHEUS_WITH_CONSUL"), &mut self.cluster, &config)
    }

    async fn leader(&self) -> usize {
        let servers = self.client.status().await.unwrap().servers;
        let leader = servers.iter().find(|server| server.leader).unwrap();
        self.cluster.servers.iter().position(|server| server.name == leader.name).unwrap()
    }
}

fn ports<'a>(words: impl Iterator<Item = &'a str>) -> BTreeSet<u16> {
    words.filter_map(|word| word.parse().ok()).collect()
}

async fn routed_by(proxy: &str) -> BTreeSet<u16> {
    let mut bodies = Vec::new();
    for _ in 0..4 {
        let reply = Request::new(proxy, "GET", "/web").try_send().await;
        bodies.extend(reply.map(|reply| reply.text().to_owned()));
    }
    ports(bodies.iter().map(String::as_str))
}

/// What the last line that starts with `start` says.
fn last_line(program: &Program, start: &str) -> String {
    program.log().lines().rfind(|line| line.starts_with(start)).unwrap_or_default().to_owned()
}

async fn they_follow_a_check_an_election_and_a_dead_node(is_protected: bool) {
    let mut stage = Stage::start(is_protected, &[]).await;
    let leader = stage.leader().await;
    let proxy = stage.cluster.ports.take();
    let _traefik = stage.traefik(&proxy);
    let prometheus = stage.prometheus((leader + 1) % 3);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/py_consul.py");
    let python = stage.run("python", stage.command(&installed("PYTHON_WITH_CONSUL"), &[script]));
    let watch =
        ["watch", "-type=service", "-service=web", "-passingonly=true", "-shell=false", "cat"];
    let watch = stage.run("watch", stage.command("consul", &watch));

    let [first, second] = [0, 1].map(|at| stage.backends[at].port);
    let all_see = async |expected: &[u16]| {
        eventually(
            &format!("{expected:?} in Traefik, Prometheus, py-consul and consul watch"),
            async || {
                let entries: Vec<Value> =
                    serde_json::from_str(&last_line(&watch, "[")).unwrap_or_default();
                let seen = [
                    routed_by(&proxy).await,
                    ports(prometheus.targets().await.iter().map(|address| port_of(address))),
                    ports(last_line(&python, "ports").split(' ')),
                    entries
                        .iter()
                        .map(|entry| entry["Service"]["Port"].as_u64().unwrap() as u16)
                        .collect(),
                ];
                require(seen, |seen| seen.iter().all(|own| own.iter().eq(expected)))
            },
        )
        .await;
    };
    all_see(&[first, second]).await;
    stage.backends[0].answer_with(500);
    all_see(&[second]).await;
    stage.cluster[leader].kill();
    stage.backends[0].answer_with(200);
    all_see(&[first, second]).await;
    stage.agents.pop();
    all_see(&[first]).await;
}

async fn the_command_works(is_protected: bool) {
    let stage = Stage::start(is_protected, &[]).await;
    let consul = async |line: &str| {
        words(stage.command("consul", &line.split(' ').collect::<Vec<_>>())).await
    };
    let comes_to = async |line: &str, expected: &str| {
        eventually(line, async || require(consul(line).await, |seen| seen == expected)).await;
    };
    assert_eq!(consul("catalog datacenters").await, "dc1");
    let nodes = consul("catalog nodes -service=web").await;
    assert!(
        nodes.contains("first") && nodes.contains("second") && nodes.contains("127.0.0.1 dc1"),
        "{nodes}"
    );
    assert_eq!(consul("members").await.matches("alive").count(), 5);

    consul("services register -name=job -id=job-1 -port=80 -tag=a -meta=k=v").await;
    let file = r#"service { name = "job" id = "job-2" tags = ["b"] check { ttl = "1h" } }"#;
    fs::write(stage.cluster.dir().join("job.hcl"), file).unwrap();
    consul("services register job.hcl").await;
    comes_to(
        "catalog services -tags -node=first",
        "job a,b web traefik.http.routers.web.rule=Path(`/web`)",
    )
    .await;

    consul("maint -enable -service=job-1 -reason=deploy").await;
    consul("maint -enable -reason=reboot").await;
    let listed = consul("maint").await;
    assert!(
        listed.contains("ID: job-1 Reason: deploy")
            && listed.contains("Name: first Reason: reboot"),
        "{listed}"
    );
    consul("maint -disable").await;
    consul("services deregister -id=job-1").await;
    consul("services deregister job.hcl").await;
    assert_eq!(consul("maint").await, "");
    comes_to("catalog services", "web").await;
    keys_and_locks_work(&stage).await;
}

async fn keys_and_locks_work(stage: &Stage) {
    let consul = async |line: &str| {
        words(stage.command("consul", &line.split(' ').collect::<Vec<_>>())).await
    };
    consul("kv put app/a none").await;
    let details = consul("kv get -detailed app/a").await;
    let index = details.split(' ').skip_while(|word| *word != "ModifyIndex").nth(1).unwrap();
    consul(&format!("kv put -cas -modify-index={index} -flags=7 app/a one")).await;
    consul("kv put -base64 app/dir/b AP8K").await;
    assert_eq!(consul("kv get app/a").await, "one");
    assert_eq!(consul("kv get -keys app/").await, "app/a app/dir/");
    let export = consul("kv export app/").await;
    fs::write(stage.cluster.dir().join("export.json"), &export).unwrap();
    consul("kv delete -recurse app/").await;
    if stage.token.is_some() {
        consul("kv import @export.json").await;
    } else {
        stage.cluster.cli_ok(&["kv", "import", "export.json"]).await;
    }
    assert_eq!(consul("kv export app/").await, export);

    // `mkdir` fails if another holder is inside.
    fs::write(stage.cluster.dir().join("turn.sh"), "mkdir inside && sleep 0.2 && rmdir inside")
        .unwrap();
    let turns = (0..3).map(|_| consul("lock -child-exit-code -shell=false app/lock sh turn.sh"));
    futures::future::join_all(turns).await;
    consul("lock -n=2 -child-exit-code app/semaphore true").await;
}

#[tokio::test]
async fn clients_follow_an_open_cluster() {
    they_follow_a_check_an_election_and_a_dead_node(false).await;
}

#[tokio::test]
async fn clients_follow_a_cluster_with_tls_and_tokens() {
    they_follow_a_check_an_election_and_a_dead_node(true).await;
}

#[tokio::test]
async fn the_command_works_on_an_open_cluster() {
    the_command_works(false).await;
}

#[tokio::test]
async fn the_command_works_with_tls_and_a_token() {
    the_command_works(true).await;
}

#[tokio::test]
async fn an_agent_does_not_lend_its_certificate() {
    let stage = Stage::start(true, &["--tls-verify-client"]).await;
    for path in ["catalog/services", "catalog/services?cached", "agent/services"] {
        let url = format!("https://{}/v1/{path}", stage.address);
        let token = format!("X-Consul-Token: {}", stage.token.as_ref().unwrap());
        let plain = ["--silent", "--cacert", "ca.pem", "--header", &token, &url];
        let certified = [&plain[..], &["--cert", "client.pem", "--key", "client-key.pem"]].concat();
        assert!(words(stage.command("curl", &certified)).await.contains("\"web\""), "{path}");
        assert!(
            words(stage.command("curl", &plain)).await.contains("requires a client certificate"),
            "{path}"
        );
    }
}
