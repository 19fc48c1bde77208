//! The web page, in headless Chromium. With `SCREENSHOTS=DIR` it leaves pictures there.

use muster_client::Registration;
use muster_harness::{Builder, Cluster, Program, Request, eventually, require};
use serde_json::{Value, json};

use crate::{command, port_of};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

struct Browser {
    driver: String,
    session: String,
    _driver: Program,
}

impl Browser {
    async fn open(cluster: &mut Cluster) -> Self {
        let driver = cluster.ports.take();
        let mut chromedriver = command("chromedriver", cluster);
        chromedriver.arg(format!("--port={}", port_of(&driver))).env("TMPDIR", cluster.dir());
        let _driver = Program::start(&mut chromedriver, cluster.dir().join("chromedriver.log"));
        eventually("chromedriver", async || {
            Request::new(&driver, "GET", "/status").try_send().await.map(drop)
        })
        .await;
        // With the pipe, the browser ends when its driver does.
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--remote-debugging-pipe",
            "--window-size=1100,560",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": args}}}});
        let opened = Request::new(&driver, "POST", "/session").json(wanted).send().await.json();
        let browser = Self {
            driver,
            session: opened["value"]["sessionId"].as_str().unwrap().into(),
            _driver,
        };
        browser.post("url", json!({"url": format!("http://{}/ui/", cluster[0].http)})).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let path = format!("/session/{}/{path}", self.session);
        Request::new(&self.driver, "POST", &path).json(body).send().await.json()["value"].take()
    }

    async fn run(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []})).await
    }

    /// `\u{e007}` is the Enter key.
    async fn types(&self, id: &str, text: &str) {
        let found =
            self.post("element", json!({"using": "css selector", "value": format!("#{id}")})).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{element}/value"), json!({"text": text})).await;
    }

    async fn shows(&self, id: &str, words: &str) {
        let script = format!("return document.getElementById('{id}').innerText");
        eventually(words, async || {
            require(self.run(&script).await, |text| text.as_str().unwrap().contains(words))
        })
        .await;
    }

    async fn table_shows(&self, table: &str, words: &str) {
        self.run(&format!("location.hash = 'table={table}'")).await;
        self.shows("rows", words).await;
        if let Ok(dir) = std::env::var("SCREENSHOTS") {
            let path = format!("/session/{}/screenshot", self.session);
            let picture = Request::new(&self.driver, "GET", &path).send().await.json();
            std::fs::write(format!("{dir}/{table}.png.base64"), picture["value"].as_str().unwrap())
                .unwrap();
        }
    }
}

#[tokio::test]
async fn it_takes_a_token_follows_changes_keeps_markup_as_text_and_notices_a_lost_cluster() {
    let mut cluster = Builder::new(env!("CARGO_BIN_EXE_muster"), 3)
        .switch("--acl")
        .flag("--heartbeat-ttl", "1h")
        .start()
        .await;
    let secret = cluster.client().bootstrap(None).await.unwrap().secret;
    let client = cluster.client().with_token(&secret);
    let put = async |cluster: &Cluster, path: &str, body: Value| {
        cluster[0].put(path).token(&secret).json(body).settle().await.json()
    };
    let browser = Browser::open(&mut cluster).await;
    browser.shows("notice", "Enter a token").await;
    browser.types("token", &format!("{secret}\u{e007}")).await;
    browser.shows("count", "None").await;

    let at = |name: &str, host: u8| {
        Registration::new(name, format!("{name}-{host}")).address(format!("10.0.0.{host}")).port(80)
    };
    let fleet = [
        at("web", 1).tag("http"),
        at("web", 2).tag("http"),
        at("db", 3).tag("primary"),
        at("db", 4).failure("refused"),
        at("cache", 5),
        at("mail", 6).failure("timed out"),
    ];
    client.register(fleet).await.unwrap();
    browser.shows("rows", "1 of 2").await;
    browser.table_shows("services", "degraded").await;
    client.register([at("web", 7).tag(MARKUP)]).await.unwrap();
    browser.table_shows("instances", MARKUP).await;
    assert_eq!(browser.run("return document.images.length").await, 0);

    put(&cluster, "/v1/nodes", json!({"Name": "shelf", "ID": "n", "Contract": 5})).await;
    let manifest = json!({"accesses": [{"id": "media", "path": "/tank"}], "resources": [
        {"id": "app", "type": "container", "image": "i", "identity": {"user": "run"}, "volumes": ["${access:media}:/m"]}]});
    put(&cluster, "/v1/module/films", manifest).await;
    put(&cluster, "/v1/node/n/module/films", json!({})).await;
    put(&cluster, "/v1/initializer/firewall", json!({"Rules": [{"Names": ["new"]}]})).await;
    client.register([at("new", 8)]).await.unwrap();
    for (table, words) in [
        ("servers", "leader"),
        ("nodes", "shelf"),
        ("identities", "50000"),
        ("pools", "1 of 10,000"),
        ("held", "firewall"),
        ("folders", "/tank"),
    ] {
        browser.table_shows(table, words).await;
    }

    (1..3).for_each(|position| cluster[position].kill());
    browser.shows("notice", "The cluster is lost").await;
    cluster[0].kill();
    browser.shows("notice", "this server does not answer").await;
}

#[tokio::test]
async fn it_searches_and_pages_through_100_000_rows_a_page_at_a_time() {
    let mut cluster = crate::cluster(1).await;
    for batch in 0..100 {
        let rows = (batch * 1000..(batch + 1) * 1000)
            .map(|at| Registration::new("web", format!("i{at:05}")));
        cluster.client().register(rows).await.unwrap();
    }
    let browser = Browser::open(&mut cluster).await;
    browser.run("location.hash = 'table=instances'").await;
    browser.shows("count", "1-50 of 100,000").await;
    browser.types("next", "\u{e007}").await;
    browser.shows("count", "51-100 of 100,000").await;
    browser.shows("rows", "i00050").await;
    assert_eq!(browser.run("return document.getElementById('rows').children.length").await, 50);
    browser.types("search", "i9999").await;
    browser.shows("count", "1-10 of 10").await;
    browser.shows("rows", "i99999").await;
}
