//! muster with its default settings, over HTTP.

use muster_harness::{Builder, Cluster, Request};

use crate::work::{Connection, Row, System};

pub(crate) struct Muster(Cluster);

impl Muster {
    pub(crate) async fn start() -> Self {
        Self(Builder::new(env!("CARGO_BIN_EXE_muster"), 3).start().await)
    }
}

impl System for Muster {
    type Connection = muster_harness::Connection;

    async fn leader(&self) -> usize {
        self.0.leader().await
    }

    async fn connect(&self, server: usize) -> Self::Connection {
        Self::Connection::open(&self.0[server].http).await.unwrap()
    }

    fn pid(&self, server: usize) -> u32 {
        self.0[server].pid()
    }

    fn kill(&mut self, server: usize) {
        self.0[server].kill();
    }
}

impl Connection for muster_harness::Connection {
    async fn write(&mut self, row: &Row) -> bool {
        let request = Request::new("muster", "PUT", "/v1/services")
            .body(format!(r#"{{"Services":[{}]}}"#, row.json));
        self.send(request).await.is_ok_and(|reply| reply.status == 200)
    }

    async fn read(&mut self, service: &str) -> usize {
        let reply =
            self.send(Request::new("muster", "GET", &format!("/v1/service/{service}"))).await;
        reply.unwrap().text().matches("\"ServiceName\":").count()
    }
}
