//! Encoded answers. An index names one state of an answer, so an entry never goes wrong; it only
//! stops being asked for.

use muster_proto::Error;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::reply::Content;

const MAX_BYTES: u64 = 16 << 20;
const EXPECTED_ANSWERS: usize = 2048;
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) path: String,
    pub(super) params: Vec<(String, String)>,
    pub(super) index: u64,
    /// Stands for the caller's rights, if the answer depends on them.
    pub(super) audience: Option<String>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Content> for BySize {
    fn weight(&self, Key { path, params, .. }: &Key, content: &Content) -> u64 {
        let params = params
            .iter()
            .map(|(name, value)| size_of::<(String, String)>() + name.len() + value.len());
        (OVERHEAD_BYTES + path.len() + params.sum::<usize>() + content.len()) as u64
    }
}

pub(super) struct Answers(Cache<Key, Content, BySize>);

impl Default for Answers {
    fn default() -> Self {
        Self(Cache::with_weighter(EXPECTED_ANSWERS, MAX_BYTES, BySize))
    }
}

impl Answers {
    /// Of callers that miss together, one runs its `encode` and the rest share the result.
    pub(super) async fn get_or(
        &self,
        key: Key,
        encode: impl Future<Output = Result<Content, Error>>,
    ) -> Result<Content, Error> {
        self.0.get_or_insert_async(&key, encode).await
    }
}
