//! The life of an imported Compose stack, with each kind of Compose.

use std::fs;
use std::process::Command;

use muster_client::{ModuleState, query};
use muster_harness::{Builder, Cluster, Program, Request, eventually, require};
use serde_json::{Value, json};

use crate::image::Image;
use crate::machine::Machine;
use crate::{MUSTER, from_conda, run};

/// `app` is never started again, so it runs only if the database was there first. It serves its edition
/// and how many starts the database has counted.
const STACK: &str = r#"
x-common: &common
  image: ${IMAGE}
  user: "1000:100"
services:
  db:
    <<: *common
    entrypoint: [sh, -c, 'sleep 1; exec etcd "$$@"', --]
    command: --data-dir /data/etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://db:2379
    healthcheck: {test: [CMD, wget, -qO-, "http://127.0.0.1:2379/health"], interval: 300ms, retries: 200}
    mem_limit: 512m
    volumes: ["data:/data"]
  app:
    <<: *common
    restart: "no"
    read_only: true
    cap_drop: [ALL]
    depends_on:
      db: {condition: service_healthy}
    devices: ["/dev/zero:/dev/gpu"]
    secrets: [password]
    environment: ["EDITION=${EDITION}"]
    ports: ["${PORT}:8080"]
    working_dir: /site
    volumes: ["./site:/site", "${MEDIA}:/media"]
    command:
      - sh
      - -ec
      - |
        test -c /dev/gpu; touch /media/$$EDITION
        wget -qO put --post-data "{\"key\": \"$$(base64 /run/secrets/password)\"}" db:2379/v3/kv/put
        echo "$$EDITION $$(grep -o '"revision":"[0-9]*' put | cut -d'"' -f4)" > index.html
        exec httpd -f -p 8080
volumes:
  data:
secrets:
  password: {file: ./password}
"#;

struct Site {
    cluster: Cluster,
    machines: [Machine; 2],
    /// The address of both machines, on a network that the test has made.
    address: String,
    proxy: String,
    _traefik: Program,
}

impl Site {
    async fn start(image: &Image, compose: &str) -> Self {
        let network = format!("{}-lan", image.0);
        run(Command::new("docker").args(["network", "create", &network]));
        let gateway = "{{(index .IPAM.Config 0).Gateway}}";
        let address =
            run(Command::new("docker").args(["network", "inspect", "-f", gateway, &network]));
        let builder = Builder::new(MUSTER, 1).flag("--dns-addr", &format!("{address}:53"));
        let mut cluster = builder.switch("--insecure").start().await;
        let mut machines = ["a", "b"].map(|name| Machine::new(&cluster, name));
        for machine in &mut machines {
            machine.shell("mkdir wiki media; echo hunter2 > wiki/password");
            machine.flags = vec!["--address".into(), address.clone()];
            // The machines share one Docker.
            let compose = format!("{compose} -p {}-{}-$MUSTER_MODULE", image.0, machine.host.name);
            let modules = format!(
                "allow = ['devices']\non_change = '{compose} up -d'\non_remove = '{compose} down'"
            );
            machine.start(&cluster, "", &modules).await;
            cluster
                .client()
                .take_folder(&machine.id().await, &machine.path("media"))
                .await
                .unwrap();
        }
        let proxy = cluster.ports.take();
        let mut traefik = Command::new(from_conda("traefik"));
        traefik.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
        traefik.arg(format!("--entrypoints.web.address={proxy}"));
        traefik.arg(format!("--providers.nomad.endpoint.address=http://{}", cluster[0].http));
        traefik.arg("--providers.nomad.refreshInterval=300ms");
        let _traefik = Program::start(&mut traefik, cluster.dir().join("traefik.log"));
        Self { cluster, machines, address, proxy, _traefik }
    }

    async fn module(&self, args: &str) -> String {
        self.cluster
            .cli_ok(&["module"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
            .await
    }

    fn write(&self, name: &str, document: &Value) {
        fs::write(self.cluster.dir().join(name), document.to_string()).unwrap();
    }

    /// Imports the stack, gives it a service, and applies that.
    async fn apply(&self, image: &Image, edition: &str, port: u16) {
        let home = &self.machines[0];
        let media = home.path("media");
        fs::write(home.path("wiki/compose.yaml"), STACK).unwrap();
        let variables = format!(
            "IMAGE={}\nEDITION={edition}\nPORT={}:{port}\nMEDIA={media}",
            image.0, self.address
        );
        fs::write(home.path("wiki/.env"), variables).unwrap();
        let imported =
            self.module(&format!("import --json {}", home.path("wiki/compose.yaml"))).await;
        assert!(!imported.contains("hunter2"));
        let mut manifest: Value = serde_json::from_str(&imported).unwrap();
        let mut resources = manifest["resources"].as_array_mut().unwrap().iter_mut();
        let check =
            json!({"http": format!("http://{}:{port}/", self.address), "interval": "300ms"});
        let tags = ["traefik.http.routers.wiki.rule=Path(`/`)"];
        resources.find(|own| own["id"] == "app").unwrap()["services"] =
            json!([{"name": "wiki", "port": port, "tags": tags, "check": [check]}]);
        // The secret is somewhere else on each machine.
        manifest["accesses"]
            .as_array_mut()
            .unwrap()
            .push(json!({"id": "keys", "path": home.path("wiki")}));
        manifest["secrets"]["password"]["file"] = "${access:keys}/password".into();
        manifest["resources"][0]["path"] = home.path("site").into();
        self.write("wiki.json", &manifest);
        self.module("apply wiki.json").await;
    }

    async fn routes_to(&self, page: &str) {
        self.module("status wiki --wait 60s").await;
        eventually(page, async || {
            let reply = Request::new(&self.proxy, "GET", "/").try_send().await;
            require(reply.map(|reply| reply.text().trim().to_owned()).ok(), |text| {
                text.as_deref() == Some(page)
            })
        })
        .await;
    }

    /// A second module fetches the page by muster's DNS, and by the wiki's name on its host.
    async fn is_found_by_another_module(&self, image: &Image, port: u16) {
        let home = &self.machines[0];
        let fetch = format!(
            "until timeout 2 wget -qO dns wiki.service.muster:{port} && timeout 2 wget -qO near app.wiki:8080 \
             && timeout 2 wget -qO short wiki:8080; do sleep 0.2; done; cat dns near short > draft; mv draft all; sleep 99"
        );
        let manifest = json!({"module": "reader", "resources": [
            {"id": "out", "type": "directory", "path": home.path("reader")},
            {"id": "app", "type": "container", "image": image.0, "identity": {"user": "run"}, "dns": self.address,
             "working_dir": "/out", "volumes": ["${dir:out}:/out"], "command": ["sh", "-c", fetch]}]});
        self.write("reader.json", &manifest);
        self.module("apply reader.json").await;
        self.module("assign reader a").await;
        let pages =
            eventually("the pages", async || fs::read_to_string(home.path("reader/all"))).await;
        assert_eq!(pages, "one 2\n".repeat(3));
    }
}

async fn is_imported_upgraded_rolled_back_and_moved(compose: &str) {
    let image = Image::with_programs("/usr/bin/etcd");
    let mut site = Site::start(&image, compose).await;
    let [first, second] = [(); 2]
        .map(|()| site.cluster.ports.take().rsplit(':').next().unwrap().parse::<u16>().unwrap());
    let [a, b] = &site.machines;
    site.apply(&image, "one", first).await;
    site.module("assign wiki a").await;
    site.routes_to("one 2").await;
    assert_eq!(a.shell("stat -c %u media/one site/index.html"), "50000\n50000");
    site.is_found_by_another_module(&image, first).await;

    site.apply(&image, "two", first).await;
    site.routes_to("two 3").await;
    site.module("assign wiki a --revision 1").await;
    site.routes_to("one 4").await;

    let at = |name: &str| json!({"path": b.path(name)});
    let mut settings = json!({
        "stopped": true, "places": {"site": at("site")}, "accesses": {"media": at("media"), "keys": at("wiki")},
        "containers": {"app": {"ports": [format!("{}:{second}:8080", site.address)], "env": {"EDITION": "moved"}}},
    });
    site.write("b.json", &settings);
    site.module("assign wiki b --settings b.json").await;
    b.status_is("wiki", ModuleState::Stopped).await;
    assert!(site.module("unassign wiki a").await.contains(&a.path("site")));
    a.applied().await;
    b.shell(&format!("cp -a {}/. site", a.path("site")));
    assert_eq!(b.shell("cat site/index.html; ls media"), "one 4");
    settings["stopped"] = false.into();
    site.write("b.json", &settings);
    site.module("assign wiki b --settings b.json").await;
    // The database's volume was not copied.
    site.routes_to("moved 2").await;
    let rows = site.cluster.client().read(query::Service::named("wiki").including_critical()).await;
    let rows: Vec<_> =
        rows.unwrap().value.instances.into_iter().map(|own| (own.node_id, own.port)).collect();
    assert_eq!(rows, [(b.id().await, second.into())]);

    // A disk that is missing after a reboot must not be stood in for by the root file system.
    let app = b.shell(&format!("docker ps -q --filter name={}-b-wiki.app", image.0));
    b.shell(&format!(
        "docker stop {app}; mv media away; if docker start {app}; then exit 1; fi; test ! -e media"
    ));
}

#[tokio::test]
async fn with_debians_compose() {
    is_imported_upgraded_rolled_back_and_moved("docker-compose").await;
}

#[tokio::test]
async fn with_the_current_compose() {
    is_imported_upgraded_rolled_back_and_moved(&from_conda("docker-compose")).await;
}
