//! The systems that are measured, each with its default settings, behind one interface.

mod bare_grpc;
pub(crate) mod etcd;
pub(crate) mod muster;
pub(crate) mod muster_caller;
pub(crate) mod nomad;
mod processes;
mod service_api;
pub(crate) mod zookeeper;

use std::path::PathBuf;

use crate::row::Row;

/// A cluster on loopback. Dropping it ends its servers.
pub(crate) trait System {
    type Connection: Connection;

    fn size(&self) -> usize;
    async fn leader(&self) -> usize;
    /// `None` if the server takes no connection.
    async fn connect(&self, server: usize) -> Option<Self::Connection>;
    fn pid(&self, server: usize) -> u32;
    fn data_dir(&self, server: usize) -> PathBuf;
    /// SIGKILL.
    fn kill(&mut self, server: usize);
    fn restart(&mut self, server: usize);

    async fn connect_for_keys(&self, server: usize) -> Option<Self::Connection> {
        self.connect(server).await
    }

    /// Makes what must exist before these services are written, outside the timed part.
    async fn prepare(&self, _services: &[String]) {}

    /// Brings servers that have just started to their full speed.
    async fn warm_up(&self) {}

    /// The server that the timed clients call.
    async fn contact(&self) -> usize {
        self.leader().await
    }
}

/// A method with a body here is for work that some system lacks, and is not given.
pub(crate) trait Connection {
    /// Returns whether the write was acknowledged.
    async fn write(&mut self, row: &Row) -> bool;
    /// A read that sees every acknowledged write. Returns how many instances it gave.
    async fn read(&mut self, service: &str) -> Option<usize>;

    /// Writes rows of one node, in as few requests as the system allows.
    async fn write_all(&mut self, rows: &[Row]) {
        for row in rows {
            assert!(self.write(row).await);
        }
    }

    /// Returns a number that no other name has.
    async fn allocate(&mut self, _name: &str) -> u64 {
        panic!("this system has no numbers")
    }

    async fn put(&mut self, _key: &str, _value: String) {
        panic!("this system's keys are not measured")
    }

    /// Returns the id of a session, or of a lease, that outlasts the benchmark.
    async fn open_session(&mut self) -> String {
        panic!("this system's locks are not measured")
    }

    /// Waits for the lock, and returns the key that [`Self::unlock`] takes.
    async fn lock(&mut self, _name: &str, _session: &str) -> String {
        panic!("this system's locks are not measured")
    }

    async fn unlock(&mut self, _key: &str, _session: &str) {
        panic!("this system's locks are not measured")
    }

    /// Returns how many services there are.
    async fn list(&mut self) -> usize {
        panic!("this system has no index by service")
    }

    /// Returns once the server has answered for the present.
    async fn watch(&mut self, _service: &str) -> Watcher {
        panic!("this system is not watched")
    }
}

/// Has an item for each wake-up: the highest port among the instances that it was shown.
pub(crate) type Watcher = futures::stream::LocalBoxStream<'static, u16>;
