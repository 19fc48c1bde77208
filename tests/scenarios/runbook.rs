//! Runs the shell blocks of a page of the docs, as they are written.

use std::path::Path;
use std::process::Command;

use muster_harness::{Program, eventually, require};

use crate::MUSTER;

pub(crate) fn blocks(page: &'static str, heading: &str) -> Vec<&'static str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// With `muster` on its path.
pub(crate) fn shell(script: &str, work_dir: &Path) -> Command {
    let path = format!(
        "{}:{}",
        Path::new(MUSTER).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(work_dir).env("PATH", path);
    command
}

#[tokio::test]
async fn the_docs_lead_from_nothing_to_a_secured_cluster_with_an_agent() {
    let [addresses, init, server, operator, bootstrap, tokens, agent, check, dns] =
        blocks(include_str!("../../docs/security.md"), "From nothing")[..]
    else {
        panic!("the page has changed")
    };
    // The page uses the default ports, so each run takes addresses of its own on loopback.
    let network = format!("127.{}.{}.", rand::random_range(1..255), rand::random::<u8>());
    let (addresses, root) =
        (addresses.replace("10.0.0.", &network), tempfile::TempDir::new().unwrap());
    let script =
        |lines: &[&str]| [&[&*addresses], lines].concat().join("\n").replace("/var/lib/", "$NAME/");
    let run = async |lines: &[&str]| {
        let output = tokio::process::Command::from(shell(&script(lines), root.path()))
            .output()
            .await
            .unwrap();
        assert!(output.status.success(), "{lines:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let start = |name: &str, block: &str| {
        let block =
            block.replace("NAME=a SELF=$A", &format!("NAME={name} SELF=${}", name.to_uppercase()));
        let block = format!(
            "NAME={name}\n{} --stop-with-stdin",
            block.trim_end().replace("\nmuster ", "\nexec muster ")
        );
        Program::start(
            &mut shell(&script(&[&block]), root.path()),
            root.path().join(format!("{name}.log")),
        )
    };

    run(&[init]).await;
    let _servers = ["a", "b", "c"].map(|name| start(name, server));
    run(&[operator, "muster status --check --timeout 30s", bootstrap, tokens]).await;
    let _agent = start("host", agent);
    let as_admin = "export MUSTER_TOKEN=$(cat admin.token)";
    let shown = eventually("the agent's service", async || {
        require(run(&[operator, as_admin, check]).await, |shown| shown.contains("passing"))
    })
    .await;
    assert_eq!(shown.matches(":7647").count(), 3, "{shown}");
    let as_dns = "MUSTER_TOKEN=$(cat dns.token) muster service list";
    assert!(run(&[operator, as_admin, dns, as_dns]).await.contains("web"));
    assert!(
        run(&[operator, "muster service list 2>&1 || true"]).await.contains("Permission denied")
    );
}
