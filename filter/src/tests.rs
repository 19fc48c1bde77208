//! Nomad's own answers are replayed against a cluster in `tests/`. These cover the rest.

use muster_proto::message;
use muster_proto::v1::Instance;
use proptest::prelude::*;

type Filter = super::Filter<Instance>;

fn row() -> Instance {
    message!(Instance {
        id: "é\t1".into(),
        port: 80,
        tags: vec!["a".into(), "notable".into()],
        meta: [("k".into(), "v".into()), ("a.b/c".into(), String::new())].into(),
    })
}

#[test]
fn selectors_reach_meta_and_tags_and_absent_ones_match_nothing() {
    let true_ones = [
        "Meta.k == v and k in Meta and v not in Meta",
        r#"Meta["a.b/c"] is empty and "/Meta/a.b~1c" is not nil"#,
        "Meta.gone is nil and Meta.gone is empty and Meta.gone != `` and Tags.9 not matches ``",
        "any Meta as k, v { k == k and v == v }",
        "all Meta as key { key != v }",
        "any Tags as i, _ { i == 1 } and all Tags as t { a in t }",
        "notable in Tags and not(Port == 81)",
        r#"ID == "\u00e9\t\061" and ID == "\xc3\xa9\x091""#,
        "\n Status == passing \r\n",
        r"ID matches `^\W\s\d$` and Tags.1 matches `^\w{1,63}$`",
    ];
    for text in true_ones {
        assert!(Filter::parse(text).unwrap().matches(&row(), &|| true), "{text}");
        assert!(
            !Filter::parse(&format!("not ({text})")).unwrap().matches(&row(), &|| true),
            "not {text}"
        );
    }
}

#[test]
fn a_mistake_is_named() {
    let deep = format!("{}Port == 1{}", "(".repeat(3000), ")".repeat(3000));
    let patterns = ["ID matches a"; 17].join(" or ");
    let cases = [
        ("Prot == 1", r#""Prot" is not a field"#),
        ("Port > 1", "expected ==, !=, in, contains, matches, is empty or is nil at character 6"),
        ("Port == http", r#""Port" is a whole number"#),
        ("ID == 'a'", "double quotes or backticks at character 7"),
        ("ID == \"a", "closing quote"),
        (r#"ID == "\q""#, "a valid escape"),
        ("(ID == a", "expected `)`"),
        ("ID == a && ID == b", "expected `and`, `or` or the end"),
        ("ID matches `(`", "without closing"),
        ("ID matches `(.{999}){999}`", "size limit"),
        ("any Tags as t { any Tags as u { u == a } }", "cannot be nested"),
        ("any Tags as t { t == a } and t == b", r#""t" is not a field"#),
        (&deep, "less nesting"),
        (&"not ".repeat(2000), "less nesting"),
        (&patterns, "more than 16 patterns"),
        (&" ".repeat(9000), "the limit is 8192"),
    ];
    for (text, words) in cases {
        let error = Filter::parse(text).err().unwrap_or_else(|| panic!("{text} was accepted"));
        assert!(error.message().contains(words), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn any_text_is_a_filter_or_one_line_of_error(
        text in r#"((Tags|Meta|Port|ID|t|not|and|or|in|is|any|as|empty|matches|==|[(){}.,`"\\\[\]0]|\PC) ?){0,12}"#
    ) {
        match Filter::parse(&text) {
            Ok(filter) => {
                let opposite = Filter::parse(&format!("not ({text})")).unwrap();
                prop_assert_ne!(filter.matches(&row(), &|| true), opposite.matches(&row(), &|| true));
            }
            Err(error) => prop_assert_eq!(error.message().lines().count(), 1),
        }
    }
}
