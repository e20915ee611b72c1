//! Finds the `:name` parameters in a query. It knows where strings, quoted names and comments end, and no more of SQL.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
}

/// One place where a parameter is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placeholder {
    /// Its position among the declared names.
    pub param: usize,
    /// It stands alone in `IN (…)`.
    pub in_list: bool,
}

/// One query, without its comments and its final semicolon.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Each piece of text, with the placeholder that comes after it.
    pieces: Vec<(String, Placeholder)>,
    tail: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScanError {
    #[error(":{0} is not declared: name it in the path as {{{0}}}, or under the route's `query`")]
    Undeclared(String),
    #[error("a string, quoted name or comment is not closed")]
    Unclosed,
    #[error("write parameters as :name, not as $1 or ?")]
    Positional,
    #[error("must be one statement")]
    Several,
    #[error("must be a query that begins with SELECT, WITH, VALUES or TABLE")]
    NotAQuery,
}

enum Token {
    Text,
    Comment,
    Parameter,
    End,
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_' || !letter.is_ascii()
}

fn word_length(text: &str, also: &str) -> usize {
    text.find(|letter| !is_word(letter) && !also.contains(letter)).unwrap_or(text.len())
}

/// The length of the string or name that `text` opens with its first byte.
fn quoted(text: &str, backslashes: bool) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    loop {
        at += match *bytes.get(at)? {
            b'\\' if backslashes => 2,
            byte if byte != bytes[0] => 1,
            _ if bytes.get(at + 1) == Some(&bytes[0]) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn block_comment(text: &str, nests: bool) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.as_bytes().get(at..at + 2)? {
            b"*/" => (depth - 1, at + 2),
            b"/*" if nests => (depth + 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// The first token of `rest`, which is not empty, and its length. `after_value` is whether it touches a word or a `)`.
fn token(rest: &str, dialect: Dialect, after_value: bool) -> Result<(Token, usize), ScanError> {
    let postgres = dialect == Dialect::Postgres;
    let line = || Some(rest.find(['\n', '\r']).unwrap_or(rest.len()));
    let (token, length) = match rest.as_bytes() {
        [b'\'' | b'"', ..] => (Token::Text, quoted(rest, !postgres)),
        [b'`', ..] if !postgres => (Token::Text, quoted(rest, false)),
        [b'e' | b'E', b'\'', ..] if postgres => (Token::Text, quoted(&rest[1..], true).map(|length| length + 1)),
        [b'-', b'-', next @ ..] if postgres || next.first().is_none_or(u8::is_ascii_whitespace) => {
            (Token::Comment, line())
        }
        [b'#', ..] if !postgres => (Token::Comment, line()),
        // Hints and MySQL's conditional code look like comments, and the server reads them.
        [b'/', b'*', b'+' | b'!', ..] | [b'/', b'*', b'M', b'!', ..] => (Token::Text, block_comment(rest, postgres)),
        [b'/', b'*', ..] => (Token::Comment, block_comment(rest, postgres)),
        [b'$', b'0'..=b'9', ..] if postgres => return Err(ScanError::Positional),
        [b'?', ..] if !postgres => return Err(ScanError::Positional),
        [b'$', ..] if postgres && rest[1 + word_length(&rest[1..], "")..].starts_with('$') => {
            let (tag, body) = rest.split_at(word_length(&rest[1..], "") + 2);
            (Token::Text, body.find(tag).map(|length| length + 2 * tag.len()))
        }
        [b':', b':', ..] => (Token::Text, Some(2)),
        // The colon in `list[low:high]` makes a slice.
        [b':', b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] if !after_value => {
            (Token::Parameter, Some(1 + word_length(&rest[1..], "")))
        }
        [b';', ..] => (Token::End, Some(1)),
        _ if rest.starts_with(is_word) => (Token::Text, Some(word_length(rest, "$"))),
        _ => (Token::Text, Some(1)),
    };
    Ok((token, length.ok_or(ScanError::Unclosed)?))
}

fn opens_in_list(before: &str) -> bool {
    let word =
        before.trim_end().strip_suffix('(').and_then(|open| open.trim_end().rsplit(|letter| !is_word(letter)).next());
    word.is_some_and(|word| word.eq_ignore_ascii_case("in"))
}

impl Statement {
    pub fn scan(source: &str, dialect: Dialect, declared: &[&str]) -> Result<Statement, ScanError> {
        let (mut pieces, mut text, mut rest) = (Vec::new(), String::new(), source);
        let (mut ended, mut first_word) = (false, None);
        while !rest.is_empty() {
            let after_value = source[..source.len() - rest.len()].ends_with(|last| is_word(last) || last == ')');
            let (token, length) = token(rest, dialect, after_value)?;
            let spelling;
            (spelling, rest) = rest.split_at(length);
            match token {
                Token::Comment => text.push(' '),
                Token::End => ended = true,
                _ if ended && !spelling.trim().is_empty() => return Err(ScanError::Several),
                Token::Text => {
                    first_word = first_word.or(spelling.starts_with(is_word).then_some(spelling));
                    text.push_str(spelling);
                }
                Token::Parameter => {
                    let name = &spelling[1..];
                    let param = declared.iter().position(|declared| *declared == name);
                    let param = param.ok_or_else(|| ScanError::Undeclared(name.into()))?;
                    let in_list = opens_in_list(&text) && rest.trim_start().starts_with(')');
                    pieces.push((std::mem::take(&mut text), Placeholder { param, in_list }));
                }
            }
        }
        match first_word.unwrap_or_default().to_ascii_lowercase().as_str() {
            "select" | "with" | "values" | "table" => Ok(Statement { pieces, tail: text.trim_end().into() }),
            _ => Err(ScanError::NotAQuery),
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.pieces.iter().map(|(_, placeholder)| *placeholder)
    }

    /// The text of the query, with each placeholder replaced by what `write` returns for it.
    pub fn render(&self, mut write: impl FnMut(Placeholder) -> String) -> String {
        self.pieces.iter().fold(String::new(), |all, (text, placeholder)| all + text + &write(*placeholder))
            + &self.tail
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const NAMES: [&str; 3] = ["id", "id_2", "Tag"];

    fn numbered(source: &str, dialect: Dialect) -> Result<String, ScanError> {
        Ok(Statement::scan(source, dialect, &NAMES)?.render(|placeholder| format!("<{}>", placeholder.param)))
    }

    /// A fragment as it is written, and as it must come out.
    fn fragment(random: &mut StdRng, dialect: Dialect) -> (String, String) {
        let noise = [":id", ":other", "::", ";", "?", "$1", "--", "#", "'", "\"", "`", "\\", "$$", "é", " ", "x"];
        let inner: String = (0..random.random_range(0..6)).map(|_| *noise.choose(random).unwrap()).collect();
        let doubled = |quote: &str| format!("{quote}{}{quote}", inner.replace(quote, &quote.repeat(2)));
        let escaped = |quote: &str| {
            format!("{quote}{}{quote}", inner.replace('\\', "\\\\").replace(quote, &format!("\\{quote}")))
        };
        let param = random.random_range(0..NAMES.len());
        let kept = match (random.random_range(0..10), dialect) {
            (0, _) => return (format!(":{}", NAMES[param]), format!("<{param}>")),
            (1, _) => return (format!("(:{}::int)", NAMES[param]), format!("(<{param}>::int)")),
            (2, _) => return (format!("-- {inner}\n"), " \n".into()),
            (3, _) => return (format!("/* {inner} */"), " ".into()),
            (4, Dialect::Postgres) => return (format!("/* /* {inner} */ :id */"), " ".into()),
            (4, Dialect::MySql) => return (format!("#{inner}\n"), " \n".into()),
            (5, Dialect::Postgres) => doubled("'"),
            (6, Dialect::Postgres) => doubled("\""),
            (7, Dialect::Postgres) => format!("E{}", escaped("'")),
            (8, Dialect::Postgres) => format!("$tag${inner} $tag$"),
            (_, Dialect::Postgres) => ["list[1:id]", "a$1", "doc ? 'k'", "x::id"].choose(random).unwrap().to_string(),
            (5, Dialect::MySql) => escaped("'"),
            (6, Dialect::MySql) => escaped("\""),
            (7, Dialect::MySql) => doubled("`"),
            (_, Dialect::MySql) => ["@n:=1", "1--1", "/*+ NO_ICP(t) */", "$1"].choose(random).unwrap().to_string(),
        };
        (kept.clone(), kept)
    }

    #[test]
    fn only_parameters_outside_strings_and_comments_are_replaced() {
        let mut random = StdRng::seed_from_u64(1);
        for dialect in [Dialect::Postgres, Dialect::MySql].repeat(5_000) {
            let (written, expected): (Vec<_>, Vec<_>) = (0..6).map(|_| fragment(&mut random, dialect)).unzip();
            let source = format!("SELECT {}, 1; -- done", written.join(", "));
            assert_eq!(numbered(&source, dialect), Ok(format!("SELECT {}, 1", expected.join(", "))), "{source}");
        }
    }

    #[test]
    fn whatever_scans_has_the_same_placeholders_when_scanned_again() {
        let mut random = StdRng::seed_from_u64(2);
        let bits = [" :id ", ":", "'", "\"", "`", "\\", "$", "e", "é", "-", "/", "*", "#", "\n", " ", ";", "(", "1"];
        let mut scanned = 0;
        for dialect in [Dialect::Postgres, Dialect::MySql].repeat(10_000) {
            let soup: String = (0..random.random_range(0..12)).map(|_| *bits.choose(&mut random).unwrap()).collect();
            let Ok(first) = Statement::scan(&format!("SELECT {soup}"), dialect, &NAMES) else { continue };
            let again =
                Statement::scan(&first.render(|placeholder| format!(":{}", NAMES[placeholder.param])), dialect, &NAMES);
            assert_eq!(again.map(|again| again.placeholders().count()), Ok(first.placeholders().count()), "{soup}");
            scanned += 1;
        }
        assert!(scanned > 1_000);
    }

    #[test]
    fn what_is_not_one_query_with_named_parameters_is_refused() {
        let refused = [
            ("SELECT :nope", ScanError::Undeclared("nope".into())),
            ("SELECT 'open", ScanError::Unclosed),
            ("SELECT $a$ open $b$", ScanError::Unclosed),
            ("SELECT $1", ScanError::Positional),
            ("SELECT 1; SELECT 2", ScanError::Several),
            ("/* SELECT */ DELETE FROM posts", ScanError::NotAQuery),
            ("", ScanError::NotAQuery),
        ];
        for (source, error) in refused {
            assert_eq!(numbered(source, Dialect::Postgres), Err(error), "{source}");
        }
        assert_eq!(numbered("SELECT ?", Dialect::MySql), Err(ScanError::Positional));
    }

    #[test]
    fn a_parameter_alone_in_an_in_list_is_noted() {
        let source = "SELECT min(:id) WHERE a IN ( :id ) AND b in(:id) AND c IN (:id, 1)";
        let statement = Statement::scan(source, Dialect::MySql, &NAMES).unwrap();
        assert_eq!(
            statement.placeholders().map(|placeholder| placeholder.in_list).collect::<Vec<_>>(),
            [false, true, true, false]
        );
    }
}
