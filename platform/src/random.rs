use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A source of random bytes. The system's source is fit for secrets.
pub trait Random: Send + Sync {
    fn fill(&self, bytes: &mut [u8]);
}

impl dyn Random {
    pub fn next_u64(&self) -> u64 {
        let mut bytes = [0; 8];
        self.fill(&mut bytes);
        u64::from_le_bytes(bytes)
    }

    /// A version 4 UUID, as text.
    pub fn uuid(&self) -> String {
        let mut bytes = [0; 16];
        self.fill(&mut bytes);
        uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
    }

    /// A random duration from zero up to `longest`.
    pub fn up_to(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.small_rng().random())
    }

    /// A generator for shuffling and choosing. It is not fit for secrets.
    pub fn small_rng(&self) -> SmallRng {
        SmallRng::seed_from_u64(self.next_u64())
    }
}
