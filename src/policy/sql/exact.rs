//! Writes the variant of a query whose lookups find only rows that spell a value exactly as the request does.

use super::lexemes::Span;
use super::lookups::{Lookup, Lookups, Relation, Value};
use super::statement::{Part, Slot};
use super::{Dialect, Param, Shape, Statement};
use crate::policy::ParamKind;

/// Each parameter is here twice. The second one is a list of texts, which the server does not read as another type.
pub struct ExactQuery {
    pub statement: Statement,
    pub params: Vec<Param>,
    pub bindings: Vec<Vec<String>>,
}

impl Lookups {
    /// Turns each of `lookups` from `name = :name` into `(name = :name AND the bytes of name are those of :name)`.
    /// The comparison itself stays, so that the server uses the same index.
    pub fn exact_query(&self, lookups: &[&Lookup], params: &[Param], bindings: &[Vec<String>]) -> ExactQuery {
        let mut writer = Writer { lookups: self, first_copy: params.len(), parts: Vec::new() };
        for at in self.lexemes.all() {
            for _ in lookups.iter().filter(|lookup| lookup.span.start == at) {
                writer.text(" (");
            }
            writer.copy("", &(at..at + 1), "");
            for lookup in lookups.iter().filter(|lookup| lookup.span.end == at + 1) {
                writer.text(" AND ");
                match self.dialect {
                    Dialect::Postgres => writer.postgres_test(lookup),
                    Dialect::MySql => writer.mysql_test(lookup),
                }
                writer.text(") ");
            }
        }
        let copy = |param: &Param| Param { kind: ParamKind::Text, shape: Shape::List, ..param.clone() };
        ExactQuery {
            statement: Statement::of(writer.parts),
            params: params.iter().cloned().chain(params.iter().map(copy)).collect(),
            bindings: [bindings, bindings].concat(),
        }
    }
}

struct Writer<'a> {
    lookups: &'a Lookups,
    /// The position of the first parameter's copy.
    first_copy: usize,
    parts: Vec<Part<&'a str>>,
}

impl Writer<'_> {
    fn text(&mut self, text: &'static str) {
        self.parts.push(Part::Text(text));
    }

    fn copy(&mut self, before: &'static str, span: &Span, after: &'static str) {
        self.text(before);
        self.parts.extend(self.lookups.lexemes.parts(span.clone()));
        self.text(after);
    }

    fn texts_of(&mut self, param: usize) {
        self.parts.push(Part::Slot(Slot { param: self.first_copy + param, in_list: true }));
    }

    fn separated<T>(&mut self, items: &[T], separator: &'static str, write: impl Fn(&mut Self, &T)) {
        for (index, item) in items.iter().enumerate() {
            self.text(if index > 0 { separator } else { "" });
            write(self, item);
        }
    }

    /// Compares both sides as arrays of text.
    fn postgres_test(&mut self, lookup: &Lookup) {
        self.text("(");
        self.separated(&lookup.columns, " || ", |writer, column| match lookup.relation {
            Relation::Equals | Relation::Like => writer.copy("ARRAY[(", column, ")::text]"),
            Relation::HasAny | Relation::HasAll | Relation::HasOnly => writer.copy("(", column, ")::text[]"),
        });
        self.text(r#") COLLATE "C""#);
        self.text(match lookup.relation {
            Relation::Equals | Relation::Like | Relation::HasAny => " && (",
            Relation::HasAll => " @> (",
            Relation::HasOnly => " <@ (",
        });
        self.separated(&lookup.values, " || ", |writer, value| match value {
            Value::Param(param) => {
                writer.texts_of(*param);
                writer.text("::text[]");
            }
            Value::Expression(span) => writer.copy("ARRAY[(", span, ")::text]"),
        });
        self.text(")");
    }

    /// Compares both sides as bytes of UTF-8, since even a binary collation ignores spaces at the end.
    fn mysql_test(&mut self, lookup: &Lookup) {
        let bytes = |writer: &mut Self, span: &Span| writer.copy("CAST(CONVERT(", span, " USING utf8mb4) AS BINARY)");
        self.text("(");
        self.separated(&lookup.columns, " OR ", |writer, column| {
            bytes(writer, column);
            writer.text(" IN (");
            writer.separated(&lookup.values, ", ", |writer, value| match value {
                Value::Param(param) => writer.texts_of(*param),
                Value::Expression(span) => bytes(writer, span),
            });
            writer.text(")");
        });
        self.text(")");
    }
}
