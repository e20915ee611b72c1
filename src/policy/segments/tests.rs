use super::*;
use crate::policy::Refusal;
use crate::policy::testing::{admitted, headers, moment, route};

const LENGTH: &str = "Content-Length: 20000000";
const MONDAY: &str = "Last-Modified: Mon, 25 Dec 2023 00:00:00 GMT\nDate: Mon, 01 Jan 2024 12:00:00 GMT";
const TUESDAY: &str = "Last-Modified: Tue, 26 Dec 2023 00:00:00 GMT\nDate: Mon, 01 Jan 2024 12:00:00 GMT";

fn entry(status: u16, fields: &str) -> Result<Entry, Refusal> {
    let route = Route { entry_size: 1 << 30, whole_size: LARGEST_WHOLE, ..route() };
    admitted(&route, "", status, &format!("Cache-Control: max-age=60\n{fields}"), &moment())
}

fn is_same(first: &str, status: u16, again: &str) -> bool {
    let entry = entry(200, &format!("{LENGTH}\n{first}")).unwrap();
    is_same_body(&entry, StatusCode::from_u16(status).unwrap(), &headers(again))
}

#[test]
fn part_stands_for_the_whole_only_if_it_says_how_long_that_is() {
    let length =
        |fields| entry(206, &format!("ETag: \"1\"\nContent-Length: 10000000\n{fields}")).map(|it| it.body.length());
    assert_eq!(length("Content-Range: bytes 0-9999999/20000000"), Ok(Some(20_000_000)));
    for fields in [
        "Content-Range: bytes 0-9999999/*",
        "Content-Range: bytes 0-9999999/9000000",
        "Content-Range: rows 0-9999999/20000000",
        "Content-Type: multipart/byteranges; boundary=x",
    ] {
        assert_eq!(length(fields), Err(Refusal::TooLarge), "{fields}");
    }
}

#[test]
fn content_range_of_a_200_is_not_the_length_of_its_body() {
    assert_eq!(entry(200, "Content-Length: 500\nContent-Range: posts 0-24/20000000").err(), Some(Refusal::TooLarge));
    let part = "ETag: \"1\"\nContent-Length: 8388608\nContent-Range: bytes 262144-8650751/20000000";
    assert!(is_same("ETag: \"1\"", 206, part));
    assert!(!is_same("ETag: \"1\"", 200, part));
}

#[test]
fn another_tag_is_another_body_even_if_it_is_weak() {
    assert!(is_same("ETag: W/\"1\"", 200, &format!("{LENGTH}\nETag: W/\"1\"")));
    assert!(!is_same("ETag: W/\"1\"", 200, &format!("{LENGTH}\nETag: W/\"2\"")));
}

#[test]
fn date_counts_only_where_it_is_the_validator() {
    assert!(is_same(&format!("ETag: \"1\"\n{MONDAY}"), 200, &format!("{LENGTH}\nETag: \"1\"\n{TUESDAY}")));
    assert!(is_same(MONDAY, 200, &format!("{LENGTH}\n{MONDAY}")));
    assert!(!is_same(MONDAY, 200, &format!("{LENGTH}\n{TUESDAY}")));
}
