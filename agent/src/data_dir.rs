//! What an agent keeps on disk: who its node is, which cluster it belongs to, and that cluster's voters.

use std::cell::Cell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_client::Error;
use muster_platform::{Disk, Open, Platform, Workers};
use muster_proto::v1::Voters;
use uuid::Uuid;

use crate::error::local_failure;
use crate::machine::Machine;

/// Unlike a server's, so that neither takes the other's directory.
const THIS_FORMAT: &str = "agent 1";

const FORMAT: &str = "FORMAT";
const LOCK: &str = "lock";
/// The id and the secret, a line each.
const NODE: &str = "node";
/// Stands from when [`NODE`] is found missing until the new node has all that the old one set up on the
/// host. Release 0.1.0 leaves it alone.
pub(crate) const NODE_LOST: &str = "node-lost";
const CLUSTER: &str = "cluster-id";
/// The cluster's id and the address of each voter, a line each. Release 0.1.0 leaves it alone.
const VOTERS: &str = "voters";
/// What was registered through Consul's API, in JSON. Release 0.1.0 leaves it alone.
const REGISTERED: &str = "registered.json";

pub(crate) struct NodeIdentity {
    pub(crate) id: String,
    pub(crate) secret: String,
    /// The same after a restart of the agent. Another in a copy of the directory or of the machine.
    pub(crate) session: String,
    /// It was made at this start, and no server has been told of it.
    pub(crate) is_unsent: Cell<bool>,
}

/// Locked until it is dropped.
pub(crate) struct DataDir {
    path: PathBuf,
    pub(crate) node: NodeIdentity,
    disk: Arc<dyn Disk>,
    workers: Arc<dyn Workers>,
    _lock: Box<dyn Send + Sync>,
}

impl DataDir {
    /// Makes it if it is new. The identity is on disk before any server hears of it.
    pub(crate) fn open(path: &Path, machine: &dyn Machine) -> Result<Self, Error> {
        Self::try_open(path, machine).map_err(|error| unusable(path, &error))
    }

    fn try_open(path: &Path, machine: &dyn Machine) -> io::Result<Self> {
        let Platform { disk, random, workers, .. } = machine.platform();
        let format = read(&*disk, &path.join(FORMAT))?;
        if let Some(found) = format.as_ref().filter(|found| *found != THIS_FORMAT) {
            return Err(io::Error::other(format!(
                "its format is {found:?} and not {THIS_FORMAT:?}, so it is a server's or a newer release's"
            )));
        }
        disk.create_dir(path)?;
        let lock = disk.lock(&path.join(LOCK)).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other("another process is using it"),
            _ => error,
        })?;
        if format.is_none() {
            disk.sync(&path.join(".."))?;
            write(&*disk, path, FORMAT, THIS_FORMAT)?;
        }
        // An agent that was killed may have given the file its name, and not synced that.
        disk.sync(path)?;
        let known = read(&*disk, &path.join(NODE))?;
        let is_unsent = Cell::new(known.is_none());
        let text = match known {
            Some(text) => text,
            None => {
                if format.is_some() {
                    write(&*disk, path, NODE_LOST, "")?;
                }
                let text = format!("{}\n{}", random.uuid(), random.uuid());
                write(&*disk, path, NODE, &text).map(|()| text)?
            }
        };
        let node = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [id, secret] if Uuid::try_parse(id).and(Uuid::try_parse(secret)).is_ok() => {
                NodeIdentity {
                    id: id.into(),
                    secret: secret.into(),
                    session: machine.session(&path.join(LOCK))?,
                    is_unsent,
                }
            }
            _ => {
                return Err(io::Error::other(format!(
                    "its file {NODE:?} is damaged; delete that to start as a new node"
                )));
            }
        };
        Ok(Self { path: path.to_owned(), node, disk, workers, _lock: lock })
    }

    pub(crate) fn cluster_file(&self) -> PathBuf {
        self.path.join(CLUSTER)
    }

    pub(crate) fn cluster_id(&self) -> Result<Option<String>, Error> {
        let id = read(&*self.disk, &self.cluster_file())
            .map_err(|error| unusable(&self.path, &error))?;
        match id {
            Some(id) if u64::from_str_radix(&id, 16).is_err() => {
                let cause =
                    format!("its file {CLUSTER:?} is damaged; delete that to accept any cluster");
                Err(unusable(&self.path, &io::Error::other(cause)))
            }
            id => Ok(id),
        }
    }

    /// Returns no address if the file is missing, unreadable or of another cluster, since it only
    /// saves asking.
    pub(crate) fn voters_of(&self, cluster_id: &str) -> Voters {
        let text = read(&*self.disk, &self.path.join(VOTERS)).ok().flatten().unwrap_or_default();
        let mut words = text.split_whitespace();
        let is_own = words.next() == Some(cluster_id);
        let rpc_addresses = words.filter(|_| is_own).map(str::to_owned).collect();
        Voters { cluster_id: cluster_id.to_owned(), rpc_addresses }
    }

    pub(crate) async fn store_voters(&self, voters: &Voters) -> Result<(), Error> {
        let text = format!("{}\n{}", voters.cluster_id, voters.rpc_addresses.join("\n"));
        self.file(VOTERS).store(text).await
    }

    pub(crate) fn registered(&self) -> StoredFile {
        self.file(REGISTERED)
    }

    fn file(&self, name: &'static str) -> StoredFile {
        StoredFile {
            dir: self.path.clone(),
            name,
            disk: self.disk.clone(),
            workers: self.workers.clone(),
        }
    }

    pub(crate) fn pin_cluster(&self, id: &str) -> Result<(), Error> {
        write(&*self.disk, &self.path, CLUSTER, id).map_err(|error| unusable(&self.path, &error))
    }
}

/// One file of the directory.
#[derive(Clone)]
pub(crate) struct StoredFile {
    dir: PathBuf,
    name: &'static str,
    disk: Arc<dyn Disk>,
    workers: Arc<dyn Workers>,
}

impl StoredFile {
    pub(crate) fn path(&self) -> PathBuf {
        self.dir.join(self.name)
    }

    pub(crate) fn load(&self) -> Result<Option<String>, Error> {
        read(&*self.disk, &self.path()).map_err(|error| unusable(&self.dir, &error))
    }

    /// Two of these must not overlap.
    pub(crate) async fn store(&self, text: String) -> Result<(), Error> {
        let Self { dir, name, disk, .. } = self.clone();
        let written = self.workers.run_io(move || write(&*disk, &dir, name, &text)).await;
        written.map_err(|error| unusable(&self.dir, &error))
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    local_failure(format!("cannot use the data directory {}: {error}", path.display()))
}

/// Returns the file's text, trimmed, or `None` if there is no such file.
pub(crate) fn read(disk: &(dyn Disk + 'static), path: &Path) -> io::Result<Option<String>> {
    match disk.read(path, u64::MAX) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(String::from_utf8_lossy(&bytes?).trim().to_owned())),
    }
}

/// Writes a file whole or not at all, durably, and readable only by the owner.
pub(crate) fn write(disk: &dyn Disk, dir: &Path, name: &str, text: &str) -> io::Result<()> {
    let draft = dir.join(format!(".{name}.draft"));
    disk.remove_file(&draft)?;
    let mut file = disk.open(&draft, Open::Create)?;
    file.write_all(format!("{text}\n").as_bytes())?;
    file.sync_all()?;
    disk.rename(&draft, &dir.join(name))?;
    disk.sync(dir)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::machine::ThisMachine;

    fn refusal(path: &Path) -> String {
        DataDir::open(path, &ThisMachine).err().unwrap().to_string()
    }

    #[test]
    fn the_identity_lasts_and_only_the_session_tells_a_copy_from_it() {
        let root = tempfile::TempDir::new().unwrap();
        let (path, copy) = (root.path().join("a/b"), root.path().join("copy"));
        let first = DataDir::open(&path, &ThisMachine).unwrap();
        assert!(refusal(&path).ends_with("another process is using it"));
        assert_eq!(fs::metadata(path.join(NODE)).unwrap().mode() & 0o777, 0o600);
        let DataDir { node: first, .. } = { first };

        fs::create_dir(&copy).unwrap();
        for name in [FORMAT, LOCK, NODE] {
            fs::copy(path.join(name), copy.join(name)).unwrap();
        }
        let (again, copied) = (
            DataDir::open(&path, &ThisMachine).unwrap().node,
            DataDir::open(&copy, &ThisMachine).unwrap().node,
        );
        assert_eq!(
            [&again.id, &again.secret, &again.session],
            [&first.id, &first.secret, &first.session]
        );
        assert_eq!((copied.id, copied.secret), (first.id, first.secret));
        assert_ne!(copied.session, first.session);
    }

    #[test]
    fn a_foreign_or_damaged_directory_is_named_and_left_as_it_is() {
        let dir = tempfile::TempDir::new().unwrap();
        for format in ["1\n", "agent 2\n"] {
            fs::write(dir.path().join(FORMAT), format).unwrap();
            assert!(refusal(dir.path()).contains("a server's or a newer release's"));
            assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        }
        fs::write(dir.path().join(FORMAT), "agent 1\n").unwrap();
        fs::write(dir.path().join(NODE), "half").unwrap();
        assert!(refusal(dir.path()).contains("\"node\" is damaged"));
        assert_eq!(fs::read(dir.path().join(NODE)).unwrap(), b"half");
    }
}
