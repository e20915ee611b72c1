use super::*;

const AMBIGUOUS: &str = "POST / HTTP/1.1\r\nContent-Length: 0\r\ncontent-length:0\r\n\r\n";

/// The verdict, which must be the same however the bytes are split into reads.
fn scan(text: &str) -> Option<u64> {
    let verdict = Framing::default().scan(text.as_bytes());
    for size in 1..text.len().min(80) {
        let mut framing = Framing::default();
        assert_eq!(text.as_bytes().chunks(size).find_map(|read| framing.scan(read)), verdict, "in reads of {size}");
        assert!(!framing.is_between_requests() || framing.partial.capacity() == 0);
    }
    verdict
}

#[test]
fn bodies_are_skipped_whatever_they_hold() {
    let size = AMBIGUOUS.len();
    let sound = [
        "\r\nGET / HTTP/1.1\nContent-Length-Limit: 1\nX-Content-Length: 1\n\n".to_owned(),
        format!("POST / HTTP/1.1\r\nCONTENT-LENGTH:\t00{size} \r\n\r\n{AMBIGUOUS}"),
        format!(
            "POST / HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n{size:X};a=b\r\n{AMBIGUOUS}\r\n0\r\nA: b\r\n\r\n"
        ),
    ]
    .concat();
    assert_eq!(scan(&sound), None);
    assert_eq!(scan(&(sound + AMBIGUOUS)), Some(3));
}

#[test]
fn trailer_with_a_bare_line_feed_ends_trust_in_what_follows() {
    assert_eq!(
        scan("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nA: b\n\nGET / HTTP/1.1\r\n\r\n"),
        Some(1)
    );
}

#[test]
fn endless_line_is_not_kept() {
    let mut framing = Framing::default();
    assert_eq!(framing.scan(&[b'a'; LARGEST_HEAD]), None);
    assert_eq!(framing.scan(b"a"), Some(0));
    assert_eq!(framing.partial.capacity(), 0);
}
