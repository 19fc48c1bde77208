//! The console, in a real browser and by keyboard alone.

use muster_client::{Client, PolicySpec, Registration, SessionSpec, TokenSpec, query};
use muster_harness::{Builder, Cluster, eventually, require};
use serde_json::{Value, json};

use crate::browser::{Browser, ENTER, ESCAPE};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

fn three_servers() -> Builder {
    let servers = Builder::new(env!("CARGO_BIN_EXE_muster"), 3).with_consul();
    servers.flag("--heartbeat-ttl", "1h").flag("--election-timeout", "2s")
}

/// A node with a module that waits for a folder, some services, a held instance, a key and a lock.
async fn fill(cluster: &Cluster, client: &Client, token: &str) {
    let put = async |path: &str, secret: &str, body: Value| {
        cluster[0].put(&format!("/v1/{path}")).token(secret).json(body).settle().await.json()
    };
    let node = json!({"Name": "shelf", "ID": "n", "SecretID": "n", "Contract": 5, "Attributes": {"rack": MARKUP}});
    put("nodes", token, node).await;
    let manifest = json!({"accesses": [{"id": "media", "path": "/tank"}], "resources": [
        {"id": "app", "type": "container", "image": "i", "identity": {"user": "run"}, "volumes": ["${access:media}:/m"]}]});
    put("module/films", token, manifest).await;
    put("node/n/module/films", token, json!({})).await;
    let check = |status, output| json!([{"ID": "http", "Status": status, "Output": output}]);
    let row = |id, checks| json!({"ServiceName": "films", "ID": id, "NodeID": "n", "JobID": "films", "Address": "10.0.0.7", "Port": 8096, "Checks": checks});
    let rows = [
        row("films/1", check("passing", "200 OK")),
        row("films/2", check("critical", "connection refused")),
    ];
    put("services", "n", json!({"Services": rows})).await;
    let at = |name: &str, host: u8| {
        Registration::new(name, format!("{name}-{host}")).address(format!("10.0.0.{host}")).port(80)
    };
    client.register([at("web", 1).tag(MARKUP), at("mail", 6).failure("timed out")]).await.unwrap();
    put("initializer/firewall", token, json!({"Rules": [{"Names": ["new"]}]})).await;
    client.register([at("new", 8)]).await.unwrap();
    client.put_key("app/motto", MARKUP).await.unwrap();
    let session = client.create_session(SessionSpec::new("nightly")).await.unwrap().id;
    let lock = cluster[0].consul.put(&format!("kv/jobs/backup?acquire={session}&token={token}"));
    assert_eq!(lock.send().await.json(), true);
}

async fn visit_every_view(browser: &Browser) {
    browser.shows("#failing", "mail-6: timed out").await;
    browser.shows("#waiting", "muster folder take shelf /tank").await;
    browser.shows("#servers", "leader").await;
    browser.shows("#pools", "1 of 10,000").await;
    browser.shows(".tiles", "1\nmore may fail").await;
    browser.looks_right("overview").await;
    for (tab, words) in [
        ("Services", "degraded"),
        ("Instances", MARKUP),
        ("Nodes", "shelf"),
        ("Modules", "50000"),
        ("Folders", "/tank"),
        ("Held", "firewall"),
        ("Identities", "mesh-films"),
        ("Pools", "50000-59999"),
        ("Locks", "nightly"),
        ("Keys", "jobs/backup"),
    ] {
        browser.chooses("nav", tab).await;
        let name = tab.to_lowercase();
        browser.shows(&format!("#{name}"), words).await;
        browser.looks_right(&name).await;
    }
    browser.chooses("#keys", "app/motto").await;
    browser.shows("#key", MARKUP).await;
    browser.looks_right("key").await;

    // A service, its node and its module lead to one another.
    browser.go("table=services").await;
    browser.chooses("#services", "films").await;
    browser.shows("#instances pre", "200 OK").await;
    browser.shows("#events", "films/2 is critical").await;
    browser.shows("#chart", "1 passing, 0 warning, 1 critical").await;
    browser.looks_right("service").await;
    browser.chooses("#instances", "shelf").await;
    browser.shows("#events", "shelf is ready").await;
    browser.shows("#chart", "2 passing, 0 warning, 1 critical").await;
    browser.chooses("#assignments", "films").await;
    browser.shows("#module", "50000").await;
    browser.shows("#assignments", "shelf").await;
    browser.shows("#instances", "connection refused").await;
    browser.looks_right("module").await;
    browser.chooses("#instances", "films").await;
    browser.shows("h1", "Service films").await;
}

async fn take_every_action(browser: &Browser, client: &Client) {
    let passing =
        async || client.read(query::Service::named("films")).await.unwrap().value.instances.len();
    let confirm = async |question: &str, verb: &str| {
        browser.shows("#question", question).await;
        browser.chooses("dialog", verb).await;
        let is_open = async || browser.run("return document.querySelector('dialog').open").await;
        eventually("the dialog close", async || require(is_open().await, |open| open == false))
            .await;
    };
    browser.go("view=node&id=n").await;
    browser.chooses("#node", "Drain").await;
    browser.shows("#question", "Drain node shelf?").await;
    browser.looks_right("confirmation").await;
    browser.presses(ESCAPE).await;
    assert_eq!(passing().await, 1);

    browser.chooses("#node", "Drain").await;
    browser.presses("new disk").await;
    confirm("Drain node shelf?", "Drain").await;
    assert_eq!(passing().await, 0);
    browser.shows("#instances", "its node shelf is drained: new disk").await;
    browser.shows("#events", "shelf is ready and drained").await;
    browser.shows("#chart", "0 passing, 1 warning, 2 critical").await;
    browser.chooses("#node", "End drain").await;
    confirm("End the drain of node shelf?", "End drain").await;
    assert_eq!(passing().await, 1);

    browser.chooses("#instances tbody tr", "Drain").await;
    confirm("Drain instance films/1?", "Drain").await;
    assert_eq!(passing().await, 0);
    browser.chooses("#instances", "End drain").await;
    confirm("End the drain of instance films/1?", "End drain").await;
    assert_eq!(passing().await, 1);

    for (verb, state) in [("Take", "taken"), ("Decline", "declined")] {
        browser.chooses("#folders", verb).await;
        confirm(&format!("{verb} /tank on shelf?"), verb).await;
        assert_eq!(
            client.read(query::Folders::all()).await.unwrap().value[0].state().name(),
            state
        );
        browser.shows("#folders", state).await;
    }
    browser.looks_right("node").await;
}

#[tokio::test]
async fn without_access_control_every_view_and_action_works_and_a_lost_cluster_is_noticed() {
    let mut cluster = three_servers().start().await;
    let client = cluster.client();
    let browser = Browser::open(&mut cluster).await;
    browser.shows("#waiting", "Nothing.").await;
    fill(&cluster, &client, "").await;
    visit_every_view(&browser).await;
    take_every_action(&browser, &client).await;

    browser.go("").await;
    (1..3).for_each(|position| cluster[position].kill());
    browser.shows("#notice", "this server knows no leader").await;
    browser.shows("#failing", "It reaches 1 of 3 voters").await;
    browser.looks_right("lost").await;
    cluster[0].kill();
    browser.shows("#notice", "this server does not answer").await;
}

#[tokio::test]
async fn with_access_control_the_token_decides_what_is_shown_and_done() {
    let mut cluster = three_servers().switch("--acl").start().await;
    let secret = cluster.client().bootstrap(None).await.unwrap().secret;
    let client = cluster.client().with_token(&secret);
    fill(&cluster, &client, &secret).await;
    let browser = Browser::open(&mut cluster).await;
    browser.shows("main", "Enter a token").await;

    client.put_policy(PolicySpec::new("reader", "node { policy = read }")).await.unwrap();
    let reader = client.create_token(TokenSpec::client().policy("reader")).await.unwrap().secret;
    browser.types("#token", &format!("{reader}{ENTER}")).await;
    browser.shows("#failing", "This token may not read the servers").await;
    browser.go("view=node&id=n").await;
    browser.shows("#instances", "Enter a token").await;
    browser.chooses("#node", "Drain").await;
    browser.chooses("dialog", "Drain").await;
    browser.shows("#refusal", "Permission denied").await;
    assert!(!client.read(query::Node::with_id("n")).await.unwrap().value.unwrap().drained);
    browser.chooses("dialog", "Cancel").await;

    browser.go("").await;
    browser.types("#token", &format!("{secret}{ENTER}")).await;
    visit_every_view(&browser).await;
    take_every_action(&browser, &client).await;
    browser.chooses("header", "Forget token").await;
    browser.shows("#node", "Enter a token").await;
}

#[tokio::test]
async fn a_page_of_another_origin_cannot_write() {
    let mut cluster = three_servers().start().await;
    let browser = Browser::open(&mut cluster).await;
    let send_from = async |page: &str| {
        browser.post("url", json!({"url": format!("http://{page}/v1/regions")})).await;
        let url = format!("http://{}/v1/identity/web", cluster[0].http);
        browser
            .run(&format!(
                "return fetch('{url}', {{method: 'POST', mode: 'no-cors'}}).then(() => 0)"
            ))
            .await;
        cluster.client().read(query::Identities::all()).await.unwrap().value.len()
    };
    assert_eq!(send_from(&cluster[1].http).await, 0);
    assert_eq!(send_from(&cluster[0].http).await, 1);
}

#[tokio::test]
async fn it_searches_and_pages_through_100_000_rows_a_page_at_a_time() {
    let mut cluster = crate::cluster(1).await;
    for batch in 0..100 {
        let rows = (batch * 1000..(batch + 1) * 1000)
            .map(|at| Registration::new("web", format!("i{at:05}")));
        cluster.client().register(rows).await.unwrap();
    }
    cluster
        .client()
        .register([Registration::new("web", "i77777").failure("refused")])
        .await
        .unwrap();
    let browser = Browser::open(&mut cluster).await;
    browser.shows("#failing", "i77777: refused").await;
    browser.go("view=service&name=web").await;
    browser.shows(".count", "1-50 of 100,000").await;
    browser.chooses("#instances", "Next").await;
    browser.shows(".count", "51-100 of 100,000").await;
    browser.shows("tbody", "i00050").await;
    assert_eq!(browser.run("return document.querySelector('tbody').children.length").await, 50);
    browser.types("[type=search]", "i7777").await;
    browser.shows(".count", "1-10 of 10").await;
    browser.types("[type=checkbox]", " ").await;
    browser.shows(".count", "1-1 of 1").await;

    // The address holds the search too.
    browser.post("refresh", json!({})).await;
    browser.shows(".count", "1-1 of 1").await;
}
