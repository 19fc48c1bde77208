//! Certificates as OpenSSL makes and verifies them.

use std::process::Command;

use muster_client::{Client, Health, Tls, query};
use muster_harness::{Builder, Cluster, Host, Program, eventually, require};

use crate::{cluster, command, words};

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

fn shell(cluster: &Cluster, script: &str) -> Command {
    let mut shell = command("sh", cluster);
    shell.args(["-ec", script]);
    shell
}

#[tokio::test]
async fn an_https_check_passes_exactly_where_curl_succeeds() {
    let mut cluster = cluster(1).await;
    let making = format!(
        "own() {{ name=$1; shift; openssl req -x509 {NEW_KEY} -keyout $name.key -out $name.pem \"$@\"; }}
         own bare -subj /CN=localhost
         own named -subj /CN=app -addext subjectAltName=DNS:app.example,IP:127.0.0.1
         own ca -subj /CN=authority
         own twin -subj /CN=authority
         openssl req -new {NEW_KEY} -keyout signed.key -subj /CN=localhost -out signed.csr
         openssl x509 -req -in signed.csr -CA ca.pem -CAkey ca.key -out signed.pem
         cp signed.key expired.key
         openssl x509 -req -in signed.csr -signkey expired.key -days -1 -out expired.pem"
    );
    words(shell(&cluster, &making)).await;
    // Each case has the certificate and options of the application, the host to ask for, and whom to trust.
    let cases = [
        ("bare", "", "localhost", "bare", true),
        ("bare", "-tls1_2", "localhost", "bare", true),
        ("bare", "", "127.0.0.1", "bare", false),
        ("bare", "", "localhost", "named", false),
        ("named", "", "127.0.0.1", "named", true),
        ("named", "", "app.example", "named", true),
        ("named", "", "app", "named", false),
        ("signed", "", "localhost", "ca", true),
        ("signed", "-tls1_2", "localhost", "ca", true),
        ("signed", "", "localhost", "twin", false),
        ("expired", "", "localhost", "expired", false),
    ];
    let mut applications = Vec::new();
    let mut config = String::new();
    for (at, (own, options, host, trusted, passes)) in cases.into_iter().enumerate() {
        let address = cluster.ports.take();
        let serve = format!(
            "exec openssl s_server -www -accept {address} -cert {own}.pem -key {own}.key {options}"
        );
        let log = cluster.dir().join(format!("application-{at}.log"));
        applications.push(Program::start(&mut shell(&cluster, &serve), log));
        applications[at].says(1, "ACCEPT").await;
        let curl = format!(
            "curl -so /dev/null --cacert {trusted}.pem --connect-to ::{address} https://{host}/"
        );
        let verdict = words(shell(&cluster, &format!("{curl} && echo true || echo false"))).await;
        assert_eq!(verdict, passes.to_string(), "curl in case {at}");
        config += &format!(
            "[[service]]\nname = 'case-{at}'\n[[service.check]]\nhttp = 'https://{address}/'
             tls_server_name = '{host}'\nca_file = '../../{trusted}.pem'\nfailures = 1\ntimeout = '30s'\n"
        );
    }
    let host = Host::new(&cluster, "host");
    host.configure(&config);
    let _agent = host.start_agent(&cluster, &[]);
    for (at, (.., passes)) in cases.into_iter().enumerate() {
        let service = query::Service::named(format!("case-{at}")).including_critical();
        let row = eventually("a verdict", async || {
            let mut rows = cluster.client().read(service.clone()).await.unwrap().value.instances;
            rows.pop().filter(|row| !row.failure.contains("passed yet")).ok_or("none")
        })
        .await;
        assert_eq!(row.status() == Health::Passing, passes, "case {at}: {}", row.failure);
        assert!(passes || row.failure.contains("the certificate"), "case {at}: {}", row.failure);
    }
}

#[tokio::test]
async fn renewed_certificates_verify_and_keep_their_names() {
    let cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).plan();
    let first = ["tls", "init", "--dir", ".", "--region", "east", "--host", "a.lan,10.0.0.7"];
    cluster.cli_ok(&first).await;
    let replace_authority = "openssl ecparam -name prime256v1 -genkey -out ca-key.pem
        openssl req -x509 -key ca-key.pem -subj '/O=Shop/CN=new CA' -days 900 -out new.pem
        cat new.pem >> ca.pem";
    words(shell(&cluster, replace_authority)).await;
    cluster.cli_ok(&["tls", "init", "--dir", ".", "--renew"]).await;
    cluster.cli_ok(&["tls", "init", "--dir", ".", "--renew", "--host", "b.lan"]).await;
    for name in ["hostname a.lan", "hostname b.lan", "ip 10.0.0.7", "hostname server.east.muster"] {
        let verify = format!("openssl verify -CAfile new.pem -verify_{name} server.pem");
        assert_eq!(words(shell(&cluster, &verify)).await, "server.pem: OK");
    }
    assert_eq!(
        words(shell(&cluster, "openssl verify -CAfile ca.pem client.pem")).await,
        "client.pem: OK"
    );
}

#[tokio::test]
async fn an_intermediate_that_is_about_to_expire_shows_in_the_metric_and_the_log() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 1).plan();
    let making = format!(
        "openssl req -x509 {NEW_KEY} -keyout root.key -out root.pem -subj /CN=root -days 900
         openssl req -x509 {NEW_KEY} -keyout middle.key -out middle.pem -subj /CN=middle -days 3 \
             -CA root.pem -CAkey root.key
         openssl req -x509 {NEW_KEY} -keyout leaf.key -out leaf.pem -subj /CN=leaf -days 700 \
             -CA middle.pem -CAkey middle.key -addext basicConstraints=CA:FALSE \
             -addext subjectAltName=DNS:server.global.muster,IP:127.0.0.1
         cat leaf.pem middle.pem > chain.pem
         cat root.pem middle.pem > both.pem
         date +%s --date \"$(openssl x509 -in middle.pem -noout -enddate | cut -d= -f2)\""
    );
    let end = words(shell(&cluster, &making)).await;
    for (ca, own, series, file) in [
        ("root.pem", "chain.pem", "server", "chain.pem"),
        ("both.pem", "leaf.pem", "ca", "both.pem"),
    ] {
        let dir = cluster.dir().to_owned();
        for (flag, name) in [("--tls-ca", ca), ("--tls-cert", own), ("--tls-key", "leaf.key")] {
            cluster[0].set_flag(flag, dir.join(name).to_str());
        }
        cluster[0].start();
        let client = Client::secure([&cluster[0].rpc], &Tls::new(dir.join(ca)).unwrap()).unwrap();
        client.check_health().await.unwrap();
        let scrape = format!("curl -s --cacert {ca} https://{}/v1/metrics", cluster[0].http);
        let metrics = words(shell(&cluster, &scrape)).await;
        assert!(metrics.contains(&format!("{{certificate=\"{series}\"}} {end}")), "{metrics}");
        let warning = format!("{file} expires at");
        eventually(&warning, async || require(cluster[0].log(), |log| log.contains(&warning)))
            .await;
        cluster[0].kill();
    }
}
