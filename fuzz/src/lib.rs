//! One target for each parser. A target panics if the parser does, or breaks a promise of its own.
//!
//! `inputs/TARGET` holds the inputs that the fuzzer starts from, and each one that it has found a
//! fault with. The test here replays them.

mod leader;
mod stored;
mod text;

pub type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 8] = [
    ("backups", stored::backup),
    ("durations", text::duration),
    ("filters", text::filter),
    ("frames", stored::frame),
    ("manifests", text::manifest),
    ("passwd", text::passwd),
    ("policies", text::policy),
    ("segments", stored::segment),
];

#[test]
fn every_kept_input_passes_its_target() {
    for (name, target) in TARGETS {
        let files = std::fs::read_dir(format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR")));
        for file in files.unwrap() {
            let path = file.unwrap().path();
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}
