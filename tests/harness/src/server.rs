//! One server process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use muster_client::Client;
use rustix::process::{Pid, Signal, kill_process};

use crate::{ConsulApi, Request, eventually, require};

pub struct Server {
    pub name: String,
    pub data_dir: PathBuf,
    pub http: String,
    pub dns: Option<String>,
    /// Its address is empty if it is not served.
    pub consul: ConsulApi,
    pub rpc: String,
    /// What other servers dial: `rpc`, or a relay to it.
    pub advertised: String,
    /// Beyond those above. A change takes effect at the next start.
    pub flags: Vec<String>,
    pub env: Vec<(&'static str, PathBuf)>,
    pub binary: PathBuf,
    pub(crate) log: PathBuf,
    pub(crate) process: Option<Child>,
}

/// With SIGSTOP it returns only once the process has stopped, which happens some time after the signal.
pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    let sent = Instant::now();
    while signal == Signal::STOP && !has_stopped(pid) {
        assert!(sent.elapsed() < crate::PATIENCE, "process {pid} does not stop");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Reads Linux's `/proc`. Once one thread has stopped, those that wait for a disk stop before they go on.
fn has_stopped(pid: u32) -> bool {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    let states: String =
        stats.filter_map(|stat| stat.rsplit_once(") ")?.1.chars().next()).collect();
    !states.contains(['R', 'S']) && (states.contains('T') || !states.contains('D'))
}

impl Server {
    pub fn start(&mut self) {
        self.start_with(Command::new(&self.binary));
    }

    /// `command` must run the binary, as the same process, with the arguments that are added here.
    pub fn start_with(&mut self, mut command: Command) {
        assert!(self.process.is_none(), "{} is running", self.name);
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        command
            .args(["server", "--stop-with-stdin", "--name", &self.name, "--data-dir"])
            .arg(&self.data_dir);
        command.args([
            "--http-addr",
            &self.http,
            "--rpc-addr",
            &self.rpc,
            "--advertise-addr",
            &self.advertised,
        ]);
        command.args(self.dns.iter().flat_map(|address| ["--dns-addr", address]));
        if !self.consul.0.is_empty() {
            command.args(["--consul-addr", &self.consul.0]);
        }
        command
            .args(&self.flags)
            .envs(self.env.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log);
        self.process = Some(command.spawn().unwrap());
    }

    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is not running").id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    /// SIGKILL, if it is running.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    /// SIGTERM, which must end it cleanly.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.exit().await.success(), "{}", self.log());
    }

    /// Whether it has exited by itself.
    pub fn try_exit(&mut self) -> Option<ExitStatus> {
        let status = self.process.as_mut()?.try_wait().unwrap();
        status.inspect(|_| self.process = None)
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the server exit", async || self.try_exit().ok_or("it still runs")).await
    }

    /// Waits for it to exit with code 1, and returns its last words.
    pub async fn failure(&mut self) -> String {
        assert_eq!(self.exit().await.code(), Some(1), "{}", self.log());
        self.log().lines().rfind(|line| line.starts_with("error: ")).unwrap_or_default().to_owned()
    }

    /// Kills it and deletes its data.
    pub fn wipe(&mut self) {
        self.kill();
        fs::remove_dir_all(&self.data_dir).unwrap();
    }

    /// Sets or, with `None`, drops a flag that takes a value.
    pub fn set_flag(&mut self, flag: &str, value: Option<&str>) {
        self.flags.retain(|given| !given.starts_with(&format!("{flag}=")));
        self.flags.extend(value.map(|value| format!("{flag}={value}")));
    }

    /// Of all its runs.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Reads Linux's `/proc`.
    pub fn resident_mib(&self) -> f64 {
        crate::resident_mib(self.pid())
    }

    /// A client that knows only this server.
    pub fn client(&self) -> Client {
        Client::new([&self.rpc]).unwrap().pinned().with_timeout(Duration::from_secs(30))
    }

    pub fn request(&self, method: &str, path: &str) -> Request {
        Request::new(&self.http, method, path)
    }

    pub fn get(&self, path: &str) -> Request {
        self.request("GET", path)
    }

    pub fn put(&self, path: &str) -> Request {
        self.request("PUT", path)
    }

    pub fn delete(&self, path: &str) -> Request {
        self.request("DELETE", path)
    }

    pub async fn healthy(&self) {
        self.health_says(200, "ok").await;
    }

    pub async fn health_says(&self, status: u16, words: &str) {
        eventually(&format!("{status} {words:?} from the health of {}", self.name), async || {
            require(self.get("/v1/agent/health").try_send().await, |reply| {
                reply
                    .as_ref()
                    .is_ok_and(|reply| reply.status == status && reply.text().contains(words))
            })
            .map(drop)
        })
        .await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        crate::program::show_if_panicking(&self.log);
    }
}
