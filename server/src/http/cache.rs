//! Encoded answers. An index names one state of an answer, so an entry never goes wrong; it only
//! stops being asked for.

use muster_proto::Error;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::reply::Content;

const MAX_BYTES: u64 = 16 << 20;
const EXPECTED_ANSWERS: usize = 2048;
const OVERHEAD_BYTES: usize = 256;

type Params = Vec<(String, String)>;
/// The path, the parameters, the index, and the caller if the answer depends on it.
type Key = (String, Params, u64, Option<String>);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Content> for BySize {
    fn weight(&self, (path, params, ..): &Key, content: &Content) -> u64 {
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
