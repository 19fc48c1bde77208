//! Compiles the library that each run is preloaded with.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo:rerun-if-changed=repeatable.c");
    let library = format!("{}/repeatable.so", env::var("OUT_DIR").unwrap());
    let compiler = env::var("CC").unwrap_or("cc".into());
    let flags = ["-O2", "-shared", "-fPIC", "repeatable.c", "-o", &library];
    assert!(Command::new(compiler).args(flags).status().unwrap().success());
    println!("cargo:rustc-env=REPEATABLE_LIBRARY={library}");
}
