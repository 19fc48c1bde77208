//! A listener for Consul's API.

use serde_json::Value;

use crate::{Reply, Request};

/// Holds its address. Paths begin after `/v1/`.
#[derive(Clone)]
pub struct ConsulApi(pub String);

impl ConsulApi {
    pub fn request(&self, method: &str, path: &str) -> Request {
        Request::new(&self.0, method, &format!("/v1/{path}"))
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub fn put(&self, path: &str) -> Request {
        self.request("PUT", path)
    }

    /// The answer of a read that must succeed.
    pub async fn read(&self, path: &str) -> Value {
        self.get(path).send().await.json()
    }

    /// Sends a write that must succeed.
    pub async fn write(&self, path: &str, body: Value) {
        let reply = self.put(path).json(body).send().await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
    }
}

impl Reply {
    #[track_caller]
    pub fn consul_index(&self) -> u64 {
        self.header("x-consul-index")
            .unwrap_or_else(|| panic!("no index in {self:?}"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn assert_refusal(&self, status: u16, words: &str) {
        assert!(
            self.status == status && self.text().contains(words),
            "{self:?} is not {status} {words:?}"
        );
    }
}
