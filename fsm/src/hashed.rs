//! Keys that are ordered by their checksum, for tables whose order nobody sees.
//!
//! Ids share long prefixes and lie all over the heap, so comparing them would cost a cache miss at each
//! step of a search. Equal checksums fall back on the keys, so chosen collisions make no search slower
//! than it would be without them.

use std::cmp::Ordering;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hashed<T>(u32, pub(crate) T);

pub(crate) fn checksum(key: impl AsRef<[u8]>) -> u32 {
    crc32fast::hash(key.as_ref())
}

impl<T: AsRef<[u8]> + ?Sized> From<Arc<T>> for Hashed<Arc<T>> {
    fn from(key: Arc<T>) -> Self {
        Self(checksum(&*key), key)
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Hashed<&'a T> {
    fn from(key: &'a T) -> Self {
        Self(checksum(key), key)
    }
}

impl<T: Ord + ?Sized> Equivalent<Hashed<Arc<T>>> for Hashed<&T> {
    fn equivalent(&self, key: &Hashed<Arc<T>>) -> bool {
        self.compare(key).is_eq()
    }
}

impl<T: Ord + ?Sized> Comparable<Hashed<Arc<T>>> for Hashed<&T> {
    fn compare(&self, key: &Hashed<Arc<T>>) -> Ordering {
        self.0.cmp(&key.0).then_with(|| self.1.cmp(&key.1))
    }
}
