//! Finds a query's lookups: the places where it tests a column and a text parameter for equality.
//!
//! This decides only whether an answer is stored. The answer itself always comes from the query as it was written.

use super::decoding::Decoding;
use super::lexemes::{Lexemes, NOT_DISTINCT, Span, is_operator};
use super::{Dialect, Param, Query, Returns};

/// Words that cannot be part of a comparison, and so show where one begins and ends.
const BOUNDARIES: &str = ", select distinct from where and or xor not on having case when then else end group order by \
                          limit offset fetch union intersect except join inner left right full cross natural \
                          straight_join window for lock into as asc desc is";
/// Functions that give the same result for several spellings of their first argument.
const FOLDS: &str = "lower upper lcase ucase casefold unaccent trim btrim ltrim rtrim";
/// Functions that read their first argument as a value of another type.
const CASTS: &str = "cast convert date to_date str_to_date";
/// Functions that pass their first argument on as it is, if it is given.
const FALLBACKS: &str = "coalesce ifnull nullif";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// How the column must relate to the values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    /// It is one of them.
    Equals,
    /// It matches the value as a `LIKE` pattern.
    Like,
    /// It is an array that has one of them.
    HasAny,
    /// It is an array that has all of them.
    HasAll,
    /// It is an array that has nothing else.
    HasOnly,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Param(usize),
    /// Such as `'new'` in `state IN (:state, 'new')`.
    Expression(Span),
}

#[derive(Debug)]
pub struct Lookup {
    /// The whole comparison.
    pub(super) span: Span,
    /// The expressions that hold the row's own spelling. There are several in `:name IN (login, email)`.
    pub(super) columns: Vec<Span>,
    pub(super) relation: Relation,
    pub(super) values: Vec<Value>,
    /// Whether the query itself folds or casts a side, as in `lower(email) = lower(:email)`.
    pub converts: bool,
}

#[derive(Debug)]
pub struct Lookups {
    pub(super) lexemes: Lexemes,
    pub(super) dialect: Dialect,
    found: Vec<Lookup>,
    decodings: Vec<Decoding>,
}

impl Lookup {
    /// The text parameters by which a request looks rows up here. A pattern with a wildcard is a search instead.
    pub fn text_params(&self, params: &[Param], bindings: &[Vec<String>]) -> impl Iterator<Item = usize> {
        let is_search = |value: &String| self.relation == Relation::Like && value.contains('%');
        self.values.iter().filter_map(move |value| match *value {
            Value::Param(param) if params[param].is_text() && !bindings[param].iter().all(is_search) => Some(param),
            _ => None,
        })
    }
}

impl Lookups {
    pub fn find(query: &Query, dialect: Dialect) -> Lookups {
        let lexemes = Lexemes::new(&query.statement, dialect);
        let finder = Finder { lexemes: &lexemes, query, dialect };
        let levels = lexemes.all().filter_map(|at| lexemes.inside(at)).chain([lexemes.all()]);
        let terms = levels.flat_map(|level| lexemes.split(level, |at| finder.is_boundary(at)));
        let found = terms.flat_map(|term| finder.lookups(term)).collect();
        let decodings = Decoding::find(&lexemes, &query.params);
        Lookups { lexemes, dialect, found, decodings }
    }

    /// Whether each value that the query decodes to bytes has the one spelling that stands for those bytes.
    pub fn decodes_only_canonical(&self, bindings: &[Vec<String>]) -> bool {
        self.decodings.iter().all(|decoding| decoding.is_canonical(bindings))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lookup> {
        self.found.iter()
    }
}

struct Finder<'a> {
    lexemes: &'a Lexemes,
    query: &'a Query,
    dialect: Dialect,
}

impl Finder<'_> {
    fn is_boundary(&self, at: usize) -> bool {
        match self.lexemes.word(at) {
            "&&" | "||" => self.dialect == Dialect::MySql,
            "left" | "right" if self.lexemes.word(at + 1) == "(" => false,
            word => is_among(word, BOUNDARIES) && self.lexemes.word(at.wrapping_sub(1)) != ".",
        }
    }

    /// What an operator asks of a column on its left, and of one on its right.
    fn relations(&self, at: usize) -> Option<(Relation, Relation)> {
        Some(match self.lexemes.word(at) {
            "=" | "<=>" | "in" | NOT_DISTINCT => (Relation::Equals, Relation::Equals),
            // With `returns: many` it is a search.
            "like" | "ilike" if self.query.returns == Returns::One => (Relation::Like, Relation::Like),
            "&&" => (Relation::HasAny, Relation::HasAny),
            "@>" => (Relation::HasAll, Relation::HasOnly),
            "<@" => (Relation::HasOnly, Relation::HasAll),
            _ => return None,
        })
    }

    /// The lookups of a term between two boundaries. `(a, b) = (:a, :b)` has two.
    fn lookups(&self, term: Span) -> Vec<Lookup> {
        let mut operators = self.lexemes.outermost(term.clone()).filter_map(|at| Some((at, self.relations(at)?)));
        let (Some((at, relations)), None) = (operators.next(), operators.next()) else { return Vec::new() };
        let (left, right) = (term.start..at, at + 1..term.end);
        let operator = self.lexemes.word(at);
        let pairs = match (self.row(left.clone()), self.row(right.clone())) {
            (lefts, rights) if operator != "in" => lefts.into_iter().zip(rights).collect(),
            // `(a, b) IN ((:a, :b))` is one more way to compare two rows.
            (lefts, rights) if lefts.len() > 1 && rights.len() == 1 => {
                lefts.into_iter().zip(rights.into_iter().flat_map(|row| self.row(row))).collect()
            }
            _ => vec![(left, right)],
        };
        let lookup = |(left, right): (Span, Span)| {
            let mirrored = || self.lookup(&term, right.clone(), relations.1, left.clone());
            let found = self.lookup(&term, left.clone(), relations.0, right.clone());
            let found = found.or_else(|| mirrored().filter(|lookup| lookup.relation != Relation::Like))?;
            Some(Lookup { converts: found.converts || operator == "ilike", ..found })
        };
        pairs.into_iter().filter_map(lookup).collect()
    }

    /// The items of `(a, b)`, or else the span itself.
    fn row(&self, span: Span) -> Vec<Span> {
        match self.lexemes.call(span.clone()) {
            Some(("", inside)) if !self.is_subquery(&inside) => self.lexemes.items(inside),
            _ => vec![span],
        }
    }

    fn is_subquery(&self, span: &Span) -> bool {
        is_among(self.lexemes.word(span.start), "select with values table")
    }

    fn lookup(&self, term: &Span, column: Span, mut relation: Relation, value: Span) -> Option<Lookup> {
        let mut lookup =
            Lookup { span: term.clone(), columns: Vec::new(), relation, values: Vec::new(), converts: false };
        self.read_values(value.clone(), &mut lookup)?;
        let params = || lookup.values.iter().filter_map(|value| self.param(value));
        // These operators also take ranges and JSON, which are no lookups.
        let is_array = params().any(Param::is_list) || self.lexemes.word(value.start) == "array";
        let needs_array = !matches!(relation, Relation::Equals | Relation::Like);
        if !params().any(Param::is_text) || (needs_array && !is_array) {
            return None;
        }
        let columns = match self.lexemes.call(column.clone()) {
            Some(("any" | "some", inside)) if !self.is_subquery(&inside) => {
                relation = Relation::HasAny;
                vec![inside]
            }
            Some(("any" | "some" | "all", _)) => return None,
            Some(("", inside))
                if self.is_subquery(&inside) && self.lexemes.word(column.start.wrapping_sub(1)) == "in" =>
            {
                return None;
            }
            _ => self.row(column),
        };
        for column in columns {
            let unfolded = self.unfolded(column.clone());
            lookup.converts |= unfolded != column;
            lookup.columns.extend(Some(unfolded).filter(|unfolded| self.names_column(unfolded)));
        }
        (!lookup.columns.is_empty()).then_some(Lookup { relation, ..lookup })
    }

    fn param(&self, value: &Value) -> Option<&Param> {
        if let Value::Param(param) = value { self.query.params.get(*param) } else { None }
    }

    /// False for a literal or a parameter, as in `:sort = 'new'`.
    fn names_column(&self, span: &Span) -> bool {
        let quote = if self.dialect == Dialect::Postgres { '"' } else { '`' };
        let is_name =
            |word: &str| word.starts_with(|first: char| first.is_alphabetic() || first == '_' || first == quote);
        span.clone().any(|at| {
            let word = self.lexemes.word(at);
            is_name(word) && !is_among(word, "true false null array") && self.lexemes.word(at.wrapping_sub(1)) != "::"
        })
    }

    fn first_argument(&self, arguments: Span) -> Span {
        let is_end = |at: &usize| is_among(self.lexemes.word(*at), ", as using");
        arguments.start..self.lexemes.outermost(arguments.clone()).find(is_end).unwrap_or(arguments.end)
    }

    /// `email` for `lower(trim(email))`.
    fn unfolded(&self, span: Span) -> Span {
        match self.lexemes.call(span.clone()) {
            Some((name, arguments)) if is_among(name, FOLDS) => self.unfolded(self.first_argument(arguments)),
            _ => span,
        }
    }

    /// Adds the values of one side to the lookup. `None` if the side computes something else from a parameter.
    fn read_values(&self, span: Span, lookup: &mut Lookup) -> Option<()> {
        let lexemes = self.lexemes;
        match span.clone().find_map(|at| lexemes.slot(at)) {
            None => lookup.values.push(Value::Expression(span)),
            Some(slot) if span.len() == 1 => lookup.values.push(Value::Param(slot.param)),
            Some(_) => return self.read_wrapped_values(span, lookup),
        }
        Some(())
    }

    fn read_wrapped_values(&self, span: Span, lookup: &mut Lookup) -> Option<()> {
        let lexemes = self.lexemes;
        if let Some(suffix) = lexemes.outermost(span.clone()).find(|at| is_among(lexemes.word(*at), ":: collate")) {
            let computes = |at| is_operator(lexemes.word(at)) && lexemes.word(at) != "::";
            if lexemes.outermost(suffix..span.end).any(computes) {
                return None;
            }
            lookup.converts |= !(suffix..span.end).all(|at| is_among(lexemes.word(at), ":: text varchar [ ]"));
            return self.read_values(span.start..suffix, lookup);
        }
        match lexemes.call(span.clone())? {
            ("" | "any" | "some" | "array", items) => {
                lexemes.items(items).into_iter().try_for_each(|item| self.read_values(item, lookup))
            }
            // The column must equal the joined text. Its parameters are listed too, to mark it as a lookup by them.
            ("concat" | "concat_ws", arguments) => {
                lookup.values.push(Value::Expression(span));
                lookup.values.extend(arguments.filter_map(|at| lexemes.slot(at)).map(|slot| Value::Param(slot.param)));
                Some(())
            }
            (name, arguments) if [FOLDS, CASTS, FALLBACKS].iter().any(|names| is_among(name, names)) => {
                lookup.converts |= !is_among(name, FALLBACKS);
                self.read_values(self.first_argument(arguments), lookup)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
