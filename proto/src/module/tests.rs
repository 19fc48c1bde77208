use proptest::prelude::*;

use super::*;
use crate::check::Problems;

/// The rules themselves are shown by the state machine's scripts.
fn config() -> ProptestConfig {
    ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    }
}

#[test]
fn a_sibling_that_shares_a_prefix_is_not_below() {
    let within = ["/a/b", "/a/b/c", "/a/b2", "/a", "/"].map(|path| path::is_within(path, "/a/b"));
    assert_eq!(within, [true, true, false, false, false]);
    assert!(path::is_within("/a", "/"));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn cleaning_leaves_only_names_and_is_done_at_once(path in r"(/|\.|\.\.|a|é){0,12}") {
        let cleaned = path::clean(&path);
        prop_assert!(cleaned == "/" || cleaned.split('/').skip(1).all(|part| !["", ".", ".."].contains(&part)));
        prop_assert_eq!(path::clean(&cleaned), cleaned);
    }

    #[test]
    fn a_volume_is_refused_in_plain_lines_or_resolves_to_a_sound_one(
        volume in r"(\$\{dir:d\}|\$\{access:a\}|/|v|\$\{)(\$\{dir:d\}|/|/|\.\.|é|\$|\{|\}|\\n){0,3}(:/t|:\$\{dir:d\}|:|){1}(:ro|:x|){1}",
    ) {
        let text = format!(
            r#"{{"accesses": [{{"id": "a", "path": "/s/../a/"}}], "resources": [{{"id": "d", "type": "directory"}},
                {{"id": "c", "type": "container", "image": "i", "volumes": ["{volume}"]}}]}}"#
        );
        let mut problems = Problems::default();
        let (manifest, settings) = (Manifest::read(&text, "m", &mut problems), Settings::default());
        if let Err(error) = problems.into_result() {
            prop_assert!(error.message().starts_with("resource \"c\", volumes[0]: "), "{error}");
            prop_assert!(!error.message().contains(char::is_control));
            return Ok(());
        }
        let resolved = Layout::new(&manifest, &settings).resolve_volume(&manifest.containers().next().unwrap().volumes[0]);
        let Volume { source, target, .. } = Volume::parse(&resolved).unwrap();
        prop_assert!(is_id(source) || path::clean(source) == source, "{resolved}");
        prop_assert!(target.starts_with('/') && !resolved.contains("${"), "{resolved}");

        let stored = to_text(&manifest);
        prop_assert_eq!(&serde_json::from_str::<Manifest>(&stored).unwrap(), &manifest);
        prop_assert_eq!(Manifest::read(&stored, "", &mut Problems::default()), manifest);
    }
}
