//! Headless Chromium, driven through WebDriver. With `SCREENSHOTS=DIR` it leaves pictures there.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_harness::{Cluster, Program, Request, eventually, require};
use serde_json::{Value, json};

use crate::{command, port_of};

pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";
pub(crate) const TAB: &str = "\u{e004}";

pub(crate) struct Browser {
    driver: String,
    session: String,
    _driver: Program,
}

impl Browser {
    pub(crate) async fn open(cluster: &mut Cluster) -> Self {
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
            "--hide-scrollbars",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--remote-debugging-pipe",
            "--window-size=1200,900",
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

    pub(crate) async fn post(&self, path: &str, body: Value) -> Value {
        let path = format!("/session/{}/{path}", self.session);
        Request::new(&self.driver, "POST", &path).json(body).send().await.json()["value"].take()
    }

    pub(crate) async fn run(&self, script: &str) -> Value {
        self.post("execute/sync", json!({"script": script, "args": []})).await
    }

    pub(crate) async fn go(&self, place: &str) {
        self.run(&format!("location.hash = {}", json!(place))).await;
    }

    /// Waits until the element that `selector` finds has `words` in its text.
    pub(crate) async fn shows(&self, selector: &str, words: &str) {
        let script = format!("return document.querySelector({})?.innerText ?? ''", json!(selector));
        eventually(&format!("{words:?} in {selector}"), async || {
            require(self.run(&script).await, |text| text.as_str().unwrap().contains(words))
        })
        .await;
    }

    /// Presses the keys on whatever has the focus.
    pub(crate) async fn presses(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keys", "actions": strokes.collect::<Value>()});
        self.post("actions", json!({"actions": [keyboard]})).await;
    }

    pub(crate) async fn types(&self, selector: &str, keys: &str) {
        self.run(&format!("document.querySelector({}).focus()", json!(selector))).await;
        self.presses(keys).await;
    }

    /// Presses Tab until the link or button with this text inside `selector` has the focus, and then Enter.
    pub(crate) async fn chooses(&self, selector: &str, text: &str) {
        self.shows(selector, text).await;
        let has_focus = format!(
            "const own = document.activeElement; return own.closest({}) !== null && own.innerText === {}",
            json!(selector),
            json!(text)
        );
        for _ in 0..100 {
            if self.run(&has_focus).await == true {
                return self.presses(ENTER).await;
            }
            self.presses(TAB).await;
        }
        panic!("the keyboard does not reach {text:?} in {selector}");
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": params})).await
    }

    /// Checks that the page fits a phone in dark mode and a desktop in light mode, and that no markup
    /// of a user's has become an element.
    pub(crate) async fn looks_right(&self, name: &str) {
        for (width, scheme) in [(375, "dark"), (1200, "light")] {
            let screen =
                json!({"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": false});
            self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.devtools("Emulation.setEmulatedMedia", features).await;
            let script = "const root = document.documentElement;
                return [root.scrollWidth <= root.clientWidth, getComputedStyle(root).color, document.images.length]";
            let color = if scheme == "dark" { "rgb(255, 255, 255)" } else { "rgb(0, 0, 0)" };
            assert_eq!(self.run(script).await, json!([true, color, 0]), "{name} at {width}");
            if let Ok(dir) = std::env::var("SCREENSHOTS") {
                let picture = self
                    .devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true}))
                    .await;
                let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
                std::fs::write(format!("{dir}/{name}-{width}.png"), bytes).unwrap();
            }
        }
    }
}
