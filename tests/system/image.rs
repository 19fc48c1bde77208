//! An image for the containers of modules.

use std::fs;
use std::process::Command;

use crate::run;

/// An image of BusyBox, which can become the user in `PUID` as many images do. Root owns its `/data`.
pub(crate) struct Image(pub(crate) String);

impl Image {
    pub(crate) fn build() -> Self {
        Self::with_programs("")
    }

    /// It also has these programs of this machine, with their libraries.
    pub(crate) fn with_programs(paths: &str) -> Self {
        let (name, context) =
            (format!("muster-test-{}", std::process::id()), tempfile::TempDir::new().unwrap());
        let fill = r#"mkdir -p root/bin root/data; cp /bin/busybox $0 root/bin; touch root/data/seed
            for path in $0; do cp --parents -L $(ldd $path | grep -o '/[^ ]*') root; done"#;
        run(Command::new("sh").args(["-ec", fill, paths]).current_dir(&context));
        let recipe = "FROM scratch\nCOPY root /\nRUN [\"/bin/busybox\", \"--install\", \"-s\", \"/bin\"]\nSTOPSIGNAL SIGKILL\n";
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
        // Each project of a test has a name that starts with the image's.
        let remove = r#"for kind in network volume; do
            docker $kind ls --quiet --filter "name=$0-" | xargs -r docker $kind rm; done
            docker network rm muster-modules"#;
        let _ = Command::new("sh").args(["-c", remove, &self.0]).output();
        let _ = Command::new("docker").args(["rmi", &self.0]).output();
    }
}
