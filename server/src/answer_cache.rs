//! Encoded answers. An index names one state of an answer, so an entry never goes wrong; it only
//! stops being asked for.

use std::hash::Hash;

use muster_proto::Error;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

const MAX_BYTES: u64 = 16 << 20;
const EXPECTED_ANSWERS: usize = 2048;
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) path: String,
    pub(crate) params: Vec<(String, String)>,
    pub(crate) index: u64,
    /// Stands for the caller's rights, if the answer depends on them.
    pub(crate) audience: Option<String>,
}

/// A key, or an encoded answer that is cheap to clone.
pub(crate) trait Cached: Clone {
    fn bytes(&self) -> usize;
}

impl Cached for Key {
    fn bytes(&self) -> usize {
        let params = self.params.iter();
        let params =
            params.map(|(name, value)| size_of::<(String, String)>() + name.len() + value.len());
        self.path.len() + params.sum::<usize>()
    }
}

#[derive(Clone)]
struct BySize;

impl<K: Cached, T: Cached> Weighter<K, T> for BySize {
    fn weight(&self, key: &K, answer: &T) -> u64 {
        (OVERHEAD_BYTES + key.bytes() + answer.bytes()) as u64
    }
}

pub(crate) struct Answers<T, K = Key>(Cache<K, T, BySize>);

impl<T: Cached, K: Cached + Eq + Hash> Default for Answers<T, K> {
    fn default() -> Self {
        Self(Cache::with_weighter(EXPECTED_ANSWERS, MAX_BYTES, BySize))
    }
}

impl<T: Cached, K: Cached + Eq + Hash> Answers<T, K> {
    pub(crate) fn get(&self, key: &K) -> Option<T> {
        self.0.get(key)
    }

    /// Of callers that miss together, one runs its `encode` and the rest share the result.
    pub(crate) async fn get_or(
        &self,
        key: K,
        encode: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.0.get_or_insert_async(&key, encode).await
    }
}
