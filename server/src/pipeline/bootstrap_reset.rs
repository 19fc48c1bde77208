//! The file with which an operator who has lost every management token may bootstrap again.

use std::path::{Path, PathBuf};

use muster_platform::Platform;
use muster_proto::decode_text;

const FILE_NAME: &str = "acl-bootstrap-reset";
const MAX_BYTES: u64 = 64 << 10;

pub(super) struct BootstrapReset {
    path: PathBuf,
    platform: Platform,
}

impl BootstrapReset {
    pub(super) fn new(data_dir: &Path, platform: Platform) -> Self {
        Self { path: data_dir.join(FILE_NAME), platform }
    }

    /// The index that the file holds, or 0 if there is no such file.
    pub(super) async fn index(&self) -> u64 {
        let disk = self.platform.disk.clone();
        let path = self.path.clone();
        let read = self.platform.workers.run_io(move || disk.read(&path, MAX_BYTES)).await;
        let bytes = read.unwrap_or_default();
        decode_text(&bytes).and_then(|text| text.trim().parse().ok()).unwrap_or(0)
    }

    /// Removes the file once it has been used, since it could match again after a restore.
    pub(super) async fn remove(&self) {
        let disk = self.platform.disk.clone();
        let path = self.path.clone();
        let _ = self.platform.workers.run_io(move || disk.remove_file(&path)).await;
    }
}
