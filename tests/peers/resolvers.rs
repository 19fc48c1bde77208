//! dig and Prometheus.

use muster_client::{Client, PolicySpec, Registration, Tls, TokenSpec};
use muster_harness::{Backend, Builder, eventually, require};
use serde_json::{Value, json};

use crate::prometheus::Prometheus;
use crate::{cluster, command, port_of, words};

#[tokio::test]
async fn dig_gets_addresses_and_services() {
    let cluster = cluster(1).await;
    let at = |service: &str, address: String| {
        Registration::new(service, &address).address(address).port(80)
    };
    let web = [at("web", "10.0.0.1".into()).tag("v4").weight(5), at("web", "2001:db8::1".into())];
    let many = (0..200).map(|host| at("many", format!("10.0.1.{host}")));
    cluster.client().register(many.chain(web)).await.unwrap();
    let dig = async |args: &str| {
        let mut dig = command("dig", &cluster);
        dig.args(["-r", "@127.0.0.1", "-p", port_of(cluster[0].dns.as_ref().unwrap())])
            .args(args.split(' '));
        words(dig).await
    };
    assert_eq!(dig("+short web.service.muster A").await, "10.0.0.1");
    assert_eq!(dig("+short +tcp web.service.muster AAAA").await, "2001:db8::1");
    let service = dig("+short _web._v4.service.muster SRV").await;
    let target = service.strip_prefix("1 5 80 ").unwrap();
    assert_eq!(dig(&format!("+short {target} A")).await, "10.0.0.1");
    // dig asks again over TCP when it sees that UDP cut the answer.
    assert_eq!(dig("+short many.service.muster A").await.matches("10.0.1.").count(), 200);
    let absent = dig("absent.service.muster").await;
    assert!(absent.contains("status: NXDOMAIN") && absent.contains("IN SOA"), "{absent}");
}

#[tokio::test]
async fn prometheus_finds_its_targets_and_sees_the_failing_one_down() {
    let mut cluster = cluster(1).await;
    let [alive, dead] = [(); 2].map(|()| cluster.ports.take());
    let _backend = Backend::start(&alive, "visits 1\n").await;
    let at = |name: &str, address: &str| {
        Registration::new(name, name)
            .address("127.0.0.1")
            .port(port_of(address).parse().unwrap())
            .meta("é.x", "\"")
    };
    cluster
        .client()
        .register([at("alive", &alive), at("dead", &dead).failure("refused")])
        .await
        .unwrap();
    let config = json!({"scrape_configs": [{
        "job_name": "muster",
        "scrape_interval": "1s",
        "http_sd_configs": [{"url": format!("http://{}/v1/sd/prometheus", cluster[0].http)}],
        "relabel_configs": [{"action": "labelmap", "regex": "__meta_muster_(service|health)"}],
    }]});
    let prometheus = Prometheus::start(&mut cluster, &config);

    eventually("both targets scraped", async || {
        let answer = prometheus.query("sort(up)").await;
        let series =
            |up: &Value| json!([up["metric"]["service"], up["metric"]["health"], up["value"][1]]);
        let seen: Value = answer.as_array().into_iter().flatten().map(series).collect();
        require(seen, |seen| *seen == json!([["dead", "critical", "0"], ["alive", "passing", "1"]]))
    })
    .await;
}

#[tokio::test]
async fn prometheus_finds_its_targets_over_tls_with_a_token() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).switch("--acl").plan();
    cluster.cli_ok(&["tls", "init", "--dir", "."]).await;
    let dir = cluster.dir().to_owned();
    for (flag, file) in
        [("--tls-ca", "ca.pem"), ("--tls-cert", "server.pem"), ("--tls-key", "server-key.pem")]
    {
        cluster[0].set_flag(flag, dir.join(file).to_str());
    }
    cluster[0].start();
    let client = Client::secure([&cluster[0].rpc], &Tls::new(dir.join("ca.pem")).unwrap()).unwrap();
    let admin = client.with_token(&client.bootstrap(None).await.unwrap().secret);
    admin
        .put_policy(PolicySpec::new("read", r#"namespace "*" { policy = "read" }"#))
        .await
        .unwrap();
    let token = admin.create_token(TokenSpec::client().policy("read")).await.unwrap();
    std::fs::write(dir.join("prometheus.token"), token.secret + "\n").unwrap();
    let port = port_of(&cluster.ports.take()).parse().unwrap();
    admin
        .register([Registration::new("web", "web").address("127.0.0.1").port(port).tag("metrics")])
        .await
        .unwrap();

    let config = json!({"scrape_configs": [{
        "job_name": "muster",
        "scrape_interval": "1s",
        "http_sd_configs": [{
            "url": format!("https://{}/v1/sd/prometheus?namespace=*&tag=metrics", cluster[0].http),
            "tls_config": {"ca_file": "ca.pem"},
            "authorization": {"type": "Bearer", "credentials_file": "prometheus.token"},
        }],
    }]});
    let prometheus = Prometheus::start(&mut cluster, &config);
    eventually("the target", async || {
        require(prometheus.query("count(up)").await, |series| series[0]["value"][1] == "1")
    })
    .await;
}
