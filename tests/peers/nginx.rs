//! muster behind nginx.

use muster_client::Registration;
use muster_harness::{Program, Request, eventually};

use crate::{cluster, command};

#[tokio::test]
async fn events_arrive_through_a_plain_proxy_pass() {
    let mut cluster = cluster(1).await;
    let address = cluster.ports.take();
    let upstream = &cluster[0].http;
    // As root, nginx would look for the group `nobody`, which Debian lacks. Any other user stays as it is.
    let config = format!(
        "daemon off; master_process off; user root; pid {dir}/nginx.pid; events {{}}
        http {{
            access_log off;
            server {{ listen {address}; location / {{ proxy_pass http://{upstream}; }} }}
        }}",
        dir = cluster.dir().display()
    );
    let path = cluster.dir().join("nginx.conf");
    std::fs::write(&path, config).unwrap();
    let mut nginx = command("nginx", &cluster);
    nginx.args(["-e", "stderr", "-c"]).arg(path);
    let _nginx = Program::start(&mut nginx, cluster.dir().join("nginx.log"));
    let get = |path| Request::new(&address, "GET", path);
    eventually("nginx", async || get("/v1/services").try_send().await.map(drop)).await;

    let mut events = get("/v1/event/stream?topic=Service").lines().await;
    cluster.client().register([Registration::new("web", "web-1")]).await.unwrap();
    assert_eq!(events.next().await["Events"][0]["Key"], "web-1");
}
