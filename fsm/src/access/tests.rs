use std::sync::Arc;

use proptest::prelude::*;

use super::Subject::*;
use super::Verb::*;
use super::rights::Holder;
use super::*;

fn holding(policies: &[&str]) -> Rights {
    let source = |text: &&str| {
        Arc::new(Compiled {
            origin: String::new(),
            regions: Vec::new(),
            rules: compile(text).unwrap(),
        })
    };
    Rights { sources: policies.iter().map(source).collect(), ..Rights::bare(Holder::Anonymous) }
}

/// `r`, `w` and `d` for what the policies allow on `NAMESPACE/NAME`.
fn on(policies: &[&str], service: &str) -> String {
    let (rights, (namespace, name)) = (holding(policies), service.split_once('/').unwrap());
    [(Read, 'r'), (Write, 'w'), (Delete, 'd')]
        .into_iter()
        .filter(|&(verb, _)| rights.may(verb, Service(namespace, name)))
        .map(|(_, mark)| mark)
        .collect()
}

#[test]
fn the_closest_rule_wins_and_deny_wins_a_tie() {
    let (read, write, deny) =
        (r#"{ policy = "read" }"#, r#"{ policy = "write" }"#, r#"{ policy = "deny" }"#);
    for (one, other, service, expected) in [
        (
            format!("namespace \"*\" {write}"),
            format!("namespace \"prod*\" {read}"),
            "prod-eu/web",
            "r",
        ),
        (
            format!("namespace \"prod*\" {deny}"),
            format!("namespace \"prod\" {read}"),
            "prod/web",
            "r",
        ),
        (
            format!("namespace \"*-eu\" {write}"),
            format!("namespace \"pro*\" {deny}"),
            "prod-eu/web",
            "",
        ),
        (
            format!("namespace \"p*d*u\" {read}"),
            format!("namespace \"prod*od-eu\" {deny}"),
            "prod-eu/web",
            "r",
        ),
        (
            format!("namespace \"*\" {read}"),
            "namespace prod { capabilities = [\"list-jobs\"] }".into(),
            "prod/web",
            "",
        ),
        (
            format!("namespace prod {read}"),
            "namespace prod { capabilities = [\"submit-job\"] }".into(),
            "prod/web",
            "rwd",
        ),
        (
            format!("namespace prod {write}"),
            "namespace prod { capabilities = [\"deny\"] }".into(),
            "prod/web",
            "",
        ),
        (format!("namespace default {deny}"), format!("service web {write}"), "default/web", "rwd"),
        (format!("namespace \"*\" {read}"), format!("service web {write}"), "default/db", "r"),
        (format!("namespace \"*\" {read}"), format!("service web {write}"), "prod/web", "r"),
        (
            format!("namespace \"*\" {read}"),
            format!("namespace prod {{ service web {write} }}"),
            "prod/db",
            "r",
        ),
        (
            format!("namespace prod {deny}"),
            format!("namespace \"*\" {{ service web {write} }}"),
            "prod/web",
            "",
        ),
        (
            format!("service_prefix \"\" {write}"),
            format!("service_prefix w {read}"),
            "default/web",
            "r",
        ),
        (format!("service_prefix web {deny}"), format!("service web {read}"), "default/web", "r"),
        (format!("service web {write}"), format!("service web {deny}"), "default/web", ""),
        (format!("service web {write}"), format!("identity web {deny}"), "default/web-2", ""),
        (
            format!("namespace default {write}"),
            format!("service vault {deny}"),
            "default/Vault",
            "",
        ),
        (
            format!("namespace default {write}"),
            format!("service_prefix Va {read}"),
            "default/vAult",
            "r",
        ),
        (
            format!("namespace \"*\" {write}"),
            "namespace prod { policy = scale }".into(),
            "prod/web",
            "r",
        ),
    ] {
        for policies in [[&*one, &other], [&other, &one], [&format!("{one} {other}"), ""]] {
            assert_eq!(on(&policies, service), expected, "{policies:?}");
        }
    }
}

#[test]
fn a_policy_means_the_same_however_it_is_written() {
    let meaning = |text: &str| {
        compile(text)
            .unwrap()
            .into_iter()
            .map(|rule| crate::log::Rule { line: 0, ..rule })
            .collect::<Vec<_>>()
    };
    let plain = "namespace \"prod\" {\n  policy = \"read\"\n  capabilities = [\"submit-job\"]\n}\nnode {\n  policy = \"read\"\n}\n";
    for text in [
        &format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        &format!("# one\r{}", plain.replace('\n', "\r")),
        r#"namespace prod { policy = "read" capabilities = ["submit-job",], } /* a } */ Node = { "Policy" = read } // end"#,
        r#"{"namespace": {"prod": {"policy": "read", "capabilities": ["submit-job"], "variables": null}}, "node": {"policy": "read"}}"#,
        r#"{"namespace": [{"prod": [{"policy": "read", "capabilities": ["submit-job"]}]}], "node": [{"policy": "read"}]}"#,
        r#"namespace "prod" { policy = "read" capabilities = ["submit-job"] variables { path "a/\"*" { capabilities = ["list"] } } }
           node { policy = "read" } quota { policy = "read" } plugin { policy = "list" } host_volume "*" { policy = "write" }
           node_pool "gpu-*" { capabilities = ["delete"] } sentinel { capabilities = ["sentinel-read"] }"#,
    ] {
        assert_eq!(meaning(text), meaning(plain), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("\n\nnamspace \"a\" {}", "3: a policy has no \"namspace\"; did you mean \"namespace\"?"),
        (
            "namespace \"a\" {\r\n capabilities = [\r\n \"read-jobs\"] }",
            "3: capabilities cannot be \"read-jobs\"; did you mean \"read-job\"?",
        ),
        ("quota {\npolcy = \"read\" }", "2: quota has no \"polcy\"; did you mean \"policy\"?"),
        (
            "{\"node\":\n{\"policy\": \"admin\"}}",
            "2: policy cannot be \"admin\"; expected one of read, write, scale, deny",
        ),
        (
            "node { policy = \"read\"\npolicy = \"write\" }",
            "2: policy may be given only once in a block",
        ),
        ("# nothing", "1: the policy has no rule"),
        ("{\"service\": {}}", "1: the policy has no rule"),
        ("node {}", "1: node needs a policy, such as policy = \"read\""),
        (
            "node_prefix \"\" {}",
            "1: a policy has no \"node_prefix\"; write `node { policy = … }`, which covers every node",
        ),
        ("node \"a\" { policy = \"read\" }", "1: node takes no name"),
        (
            "namespace { policy = \"read\" }",
            "1: namespace takes one name, as in namespace \"name\" { … }",
        ),
        (
            "service \"web-*\" { policy = \"deny\" }",
            "1: service \"web-*\" takes no *; write service_prefix \"web-\"",
        ),
        (
            "node { policy = “read” }",
            "1: expected a value, and found \"“read”\"; use straight double quotes",
        ),
        ("\nnode {\n policy = \"read\"\n", "2: this { is never closed"),
        ("node { policy = \"read }\n", "1: this text lacks its closing quote"),
        (&format!("a = {}", "[".repeat(60_000)), "1: this is nested too deeply"),
    ] {
        let mistakes: Vec<_> = compile(text)
            .unwrap_err()
            .into_iter()
            .map(|(line, cause)| format!("{line}: {cause}"))
            .collect();
        assert_eq!(mistakes, [expected]);
    }
}

#[test]
fn some_and_every_agree_with_the_single_decisions() {
    let rights = holding(&[
        "namespace default { policy = write } service_prefix a { policy = deny } service ab { policy = read }",
    ]);
    assert!(
        rights.may_some_service(Write, "default") && !rights.may_every_service(Read, "default")
    );
    assert!(!rights.may_some_service(Read, "prod") && !rights.may_read_some_identity());
    let shadowed = holding(&[
        "service a { policy = read }",
        "service a { policy = deny } identity_prefix x { policy = read }",
    ]);
    assert!(
        !shadowed.may_list("default")
            && !shadowed.may_see_namespace("default")
            && shadowed.may_read_some_identity()
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_text_compiles_or_gives_lines_that_it_has(
        text in r#"(namespace|service|node|policy|capabilities|"read"|"a\*"|null|[{}\[\]=:,"\\#\n\r é“]|/\*|\*/){0,24}"#,
    ) {
        for (line, cause) in compile(&text).err().unwrap_or_default() {
            prop_assert!((1..=1 + text.matches(['\n', '\r']).count()).contains(&(line as usize)));
            prop_assert!(!cause.contains(char::is_control));
        }
    }

    #[test]
    fn a_glob_matches_as_a_pattern_does(glob in "[ab*]{1,6}", name in "[ab]{1,6}") {
        let pattern = regex_lite::Regex::new(&format!("^{}$", glob.replace('*', ".*"))).unwrap();
        let policy = format!("namespace {glob:?} {{ policy = read }}");
        prop_assert_eq!(on(&[&policy], &format!("{name}/web")) == "r", pattern.is_match(&name));
    }
}
