//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `fuzz/run` builds and starts this.

#![no_main]

use std::sync::LazyLock;

use muster_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("FUZZ_TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
