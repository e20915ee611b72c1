use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;
use crate::policy::testing::{cases, headers, jumble};

const PIECES: [&str; 12] = ["a", "id", "é", "日", " ", ",", ";", "\"", "\\", "%", "{", "}"];

#[test]
fn any_tag_survives_both_kinds_of_quoting() {
    cases(3000, |random| {
        let tag = format!("t{}", jumble(random, &PIECES, 8));
        let string = format!("\"{}\"", tag.replace('\\', "\\\\").replace('"', "\\\""));
        let display = format!("%\"{}\"", utf8_percent_encode(&tag, NON_ALPHANUMERIC));
        for member in [string, display] {
            let lines = headers(&format!("Cache-Groups: \"z\", {member};weight=1, \"a\""));
            assert_eq!(collect(&[], &lines).unwrap(), ["a", &tag, "z"]);
        }
    });
}

#[test]
fn tags_of_any_text_are_sorted_distinct_and_not_empty() {
    cases(3000, |random| {
        let lines = ["Cache-Groups", "Surrogate-Key", "Cache-Tag"]
            .map(|name| format!("{name}: {}", jumble(random, &PIECES, 8)));
        let (route_tags, lines) = (["id".to_owned()], headers(&lines.join("\n")));
        let tags = collect(&route_tags, &lines).unwrap();
        assert!(tags.is_sorted_by(|a, b| a < b) && tags.contains(&"id".into()) && !tags.contains(&"".into()));
    });
}

#[test]
fn tag_that_cannot_be_kept_refuses_the_response() {
    let many = |count| (0..count).map(|number| format!("{number} ")).collect::<String>();
    let fits = |line: String| collect(&[], &headers(&line)).is_ok();
    assert_eq!([MOST, MOST + 1].map(|count| fits(format!("Surrogate-Key: {}", many(count)))), [true, false]);
    assert_eq!([LONGEST, LONGEST + 1].map(|size| fits(format!("Cache-Tag: {}", "x".repeat(size)))), [true, false]);
    assert!(!fits("Cache-Groups: %\"%ff\"".into()));
}

#[test]
fn template_keeps_its_text_and_does_not_read_its_values() {
    cases(3000, |random| {
        let [before, value, after] = [(); 3].map(|()| jumble(random, &PIECES, 5));
        let escaped = |text: &str| text.replace('{', "{{").replace('}', "}}");
        let template: Template = format!("{}{{id}}{}", escaped(&before), escaped(&after)).parse().unwrap();
        assert_eq!(template.render(|name| (name == "id").then(|| (&value).into())), format!("{before}{value}{after}"));
        if let Ok(unescaped) = value.parse::<Template>() {
            assert!(unescaped.render(|_| None).len() <= value.len());
        }
    });
}
