//! A statement as a list of words, operators and slots, with its brackets paired.

use std::ops::Range;

use super::statement::{Dialect, Part, Slot, Statement};

/// A run of lexemes, by their positions.
pub type Span = Range<usize>;

/// The one operator that consists of words and matters here.
pub const NOT_DISTINCT: &str = "is not distinct from";

#[derive(Debug)]
struct Lexeme {
    /// The white space in front of it.
    space: String,
    part: Part<String>,
    /// Its text in lower case. Empty for a slot.
    word: String,
    /// The position after it, or after the closing bracket if it opens one.
    next: usize,
}

#[derive(Debug)]
pub struct Lexemes(Vec<Lexeme>);

pub fn is_operator(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|letter| "<>=!@&|~:+-*/%^#".contains(letter))
}

impl Lexemes {
    pub fn new(statement: &Statement, dialect: Dialect) -> Lexemes {
        let (mut lexemes, mut space) = (Vec::<Lexeme>::new(), String::new());
        for part in statement.parts(dialect) {
            let (part, word) = match (part, lexemes.last_mut()) {
                (Part::Text(text), _) if text.trim().is_empty() => {
                    space.push_str(text);
                    continue;
                }
                (Part::Text(text), Some(Lexeme { part: Part::Text(last), word, .. }))
                    if space.is_empty() && is_operator(word) && is_operator(text) =>
                {
                    last.push_str(text);
                    word.push_str(text);
                    continue;
                }
                (Part::Text(text), _) => (Part::Text(text.into()), text.to_ascii_lowercase()),
                (Part::Slot(slot), _) => (Part::Slot(slot), String::new()),
            };
            lexemes.push(Lexeme { space: std::mem::take(&mut space), part, word, next: 0 });
            join_not_distinct(&mut lexemes);
        }
        let mut open = Vec::new();
        for at in 0..lexemes.len() {
            lexemes[at].next = at + 1;
            match lexemes[at].word.as_str() {
                "(" | "[" => open.push(at),
                ")" | "]" => open.pop().into_iter().for_each(|start| lexemes[start].next = at + 1),
                _ => {}
            }
        }
        Lexemes(lexemes)
    }

    pub fn all(&self) -> Span {
        0..self.0.len()
    }

    /// In lower case. Empty for a slot, and past the end.
    pub fn word(&self, at: usize) -> &str {
        self.0.get(at).map_or("", |lexeme| &lexeme.word)
    }

    pub fn slot(&self, at: usize) -> Option<Slot> {
        if let Part::Slot(slot) = self.0.get(at)?.part { Some(slot) } else { None }
    }

    /// The positions in a span that are not inside its brackets. A pair of brackets is there by the opening one.
    pub fn outermost(&self, span: Span) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(span.start), |at| Some(self.0.get(*at)?.next)).take_while(move |at| *at < span.end)
    }

    /// What is between the bracket at this position and its partner.
    pub fn inside(&self, at: usize) -> Option<Span> {
        self.0.get(at).filter(|lexeme| lexeme.next > at + 1).map(|lexeme| at + 1..lexeme.next - 1)
    }

    /// If the span is `name(…)`, `name[…]` or `(…)`: the name, which may be empty, and what is inside the brackets.
    pub fn call(&self, span: Span) -> Option<(&str, Span)> {
        let inside = |at| self.inside(at).filter(|inside| inside.end + 1 == span.end);
        let named = || Some((self.word(span.start), inside(span.start + 1)?));
        inside(span.start).map(|inside| ("", inside)).or_else(named)
    }

    /// The pieces of a span between those of its outermost lexemes that are separators.
    pub fn split(&self, span: Span, is_separator: impl Fn(usize) -> bool) -> Vec<Span> {
        let ends = self.outermost(span.clone()).filter(|at| is_separator(*at)).chain([span.end]);
        ends.scan(span.start, |start, end| Some(std::mem::replace(start, end + 1)..end)).collect()
    }

    /// The items of a list with commas.
    pub fn items(&self, span: Span) -> Vec<Span> {
        self.split(span, |at| self.word(at) == ",")
    }

    /// The span as it was written.
    pub fn parts(&self, span: Span) -> impl Iterator<Item = Part<&str>> {
        self.0.get(span).into_iter().flatten().flat_map(|lexeme| {
            let part = match &lexeme.part {
                Part::Text(text) => Part::Text(text.as_str()),
                Part::Slot(slot) => Part::Slot(*slot),
            };
            [Part::Text(lexeme.space.as_str()), part]
        })
    }
}

/// Makes one lexeme of the last few, if they are the words of `NOT_DISTINCT`.
fn join_not_distinct(lexemes: &mut Vec<Lexeme>) {
    let start = lexemes.len().saturating_sub(NOT_DISTINCT.split(' ').count());
    if lexemes[start..].iter().map(|lexeme| lexeme.word.as_str()).eq(NOT_DISTINCT.split(' ')) {
        lexemes.truncate(start);
        lexemes.push(Lexeme {
            space: " ".into(),
            part: Part::Text(NOT_DISTINCT.into()),
            word: NOT_DISTINCT.into(),
            next: 0,
        });
    }
}
