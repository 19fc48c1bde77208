//! An image for the containers of modules.

use std::fs;
use std::process::Command;

use crate::run;

/// An image of only BusyBox, which can become the user in `PUID` as many images do.
pub(crate) struct Image(pub(crate) String);

impl Image {
    pub(crate) fn build() -> Self {
        let (name, context) =
            (format!("muster-test-{}", std::process::id()), tempfile::TempDir::new().unwrap());
        fs::copy("/bin/busybox", context.path().join("busybox")).unwrap();
        let recipe = "FROM scratch\nCOPY busybox /bin/busybox\nRUN [\"/bin/busybox\", \"--install\", \"-s\", \"/bin\"]\nSTOPSIGNAL SIGKILL\n";
        fs::write(context.path().join("Dockerfile"), recipe).unwrap();
        run(Command::new("docker").args(["build", "--tag", &name]).arg(context.path()));
        Self(name)
    }

    pub(crate) fn containers(&self) -> Vec<String> {
        let ids = run(Command::new("docker").args([
            "ps",
            "--all",
            "--quiet",
            "--filter",
            &format!("ancestor={}", self.0),
        ]));
        ids.lines().map(Into::into).collect()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "--force"]).args(self.containers()).output();
        for host in ["a", "b"] {
            let _ = Command::new("docker")
                .args(["network", "rm", &format!("{}-{host}_default", self.0)])
                .output();
        }
        let _ = Command::new("docker").args(["rmi", &self.0]).output();
    }
}
