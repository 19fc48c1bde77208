//! The servers that have called this one while it was new.
//!
//! Through them, servers that share one `--join` address find each other, and wiped servers find
//! the cluster that still counts on them.

use std::collections::VecDeque;

use parking_lot::Mutex;

pub(crate) const MAX_CALLERS: usize = 32;
const MAX_ADDRESS_BYTES: usize = 260;

#[derive(Default)]
pub(crate) struct RecentCallers(Mutex<VecDeque<String>>);

impl RecentCallers {
    pub(crate) fn note(&self, address: String) {
        let mut addresses = self.0.lock();
        if (1..=MAX_ADDRESS_BYTES).contains(&address.len()) && !addresses.contains(&address) {
            addresses.truncate(MAX_CALLERS - 1);
            addresses.push_front(address);
        }
    }

    /// The callers' addresses, newest first.
    pub(crate) fn addresses(&self) -> Vec<String> {
        self.0.lock().iter().cloned().collect()
    }
}
