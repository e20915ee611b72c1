//! What a person got, and the part of it that must be the same with and without the proxy.

use std::io::{Read, Seek, Write};
use std::process::Command;
use std::sync::LazyLock;

use flate2::read::MultiGzDecoder;
use regex_lite::Regex;

use super::cookies;
use crate::support::Response;

const COMPARED_HEADERS: [&str; 4] = ["location", "content-type", "content-range", "access-control-allow-origin"];

/// What differs by nature between two instances of an application, and what replaces it.
static MASKS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        // Django scrambles the CSRF token anew for each page.
        (r#"name="csrfmiddlewaretoken" value="\w+""#, "CSRF-TOKEN"),
        // Next.js puts its own port in the redirects of middleware.
        (r"http://localhost:\d+", "APPLICATION"),
        // Next.js gives the viewport and the metadata of each rendering a random React key.
        (r#""[\w-]{21}[vm]",\{"#, "KEY,{"),
        // Next.js streams a page's data in inline scripts, and timing decides where one ends and the next begins.
        (r#""\]\)</script><script>self\.__next_f\.push\(\[1,""#, ""),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).unwrap(), replacement))
});

pub struct Answer {
    pub response: Response,
    /// The body without its content coding.
    pub text: String,
}

impl Answer {
    pub fn new(response: Response) -> Self {
        let text = String::from_utf8(decode(&response)).unwrap_or_else(|_| panic!("not text: {response:?}"));
        Self { response, text }
    }

    /// The status, the chosen headers, the names of the cookies set and the body, as one masked text.
    pub fn compared(&self) -> String {
        let mut lines = vec![self.response.status.to_string()];
        // A 304 is free to repeat the headers of the page or to leave them out.
        if self.response.status != 304 {
            let line = |name| Some(format!("{name}: {}", self.response.header(name)?));
            lines.extend(COMPARED_HEADERS.into_iter().filter_map(line));
        }
        lines.extend(cookies::set_by(&self.response).map(|(name, _)| format!("set-cookie: {name}")));
        lines.push(self.text.clone());
        MASKS.iter().fold(lines.join("\n"), |text, (pattern, mask)| pattern.replace_all(&text, *mask).into_owned())
    }

    /// What the first group of `pattern` matches, for each match in the body. There must be at least one.
    #[track_caller]
    pub fn find_all(&self, pattern: &str) -> Vec<String> {
        let regex = Regex::new(pattern).unwrap();
        let found: Vec<_> = regex.captures_iter(&self.text).map(|groups| groups[1].to_owned()).collect();
        assert!(!found.is_empty(), "no {pattern} in {} {}", self.response.status, self.text);
        found
    }

    #[track_caller]
    pub fn find(&self, pattern: &str) -> String {
        self.find_all(pattern).remove(0)
    }
}

fn decode(response: &Response) -> Vec<u8> {
    match response.header("content-encoding").filter(|_| !response.body.is_empty()) {
        None => response.body.clone(),
        Some("gzip") => {
            let mut plain = Vec::new();
            MultiGzDecoder::new(&response.body[..]).read_to_end(&mut plain).expect("damaged gzip");
            plain
        }
        Some("br") => decode_brotli(&response.body),
        Some(other) => panic!("no application here answers in {other}: {response:?}"),
    }
}

/// Node is there for the applications anyway, which saves a dependency on a Brotli crate.
fn decode_brotli(packed: &[u8]) -> Vec<u8> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(packed).and_then(|()| input.rewind()).unwrap();
    let script = "process.stdout.write(zlib.brotliDecompressSync(fs.readFileSync(0)))";
    let output = Command::new("node").args(["--eval", script]).stdin(input).output().unwrap();
    assert!(output.status.success(), "damaged Brotli: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
