use rand::prelude::*;

use super::*;
use crate::policy::ParamKind;
use crate::policy::sql::{Shape, Statement};

/// `a` and `b` are texts, `list` is a list of texts, and `n` is an int.
fn query(source: &str, dialect: Dialect) -> Option<Query> {
    let text = |name| Param::required(name, false, ParamKind::Text);
    let list = Param { shape: Shape::List, ..text("list") };
    let params = vec![text("a"), text("b"), list, Param::required("n", false, ParamKind::Int)];
    let statement = Statement::scan(source, dialect, &["a", "b", "list", "n"]).ok()?;
    let (database, identity, json_columns) = Default::default();
    Some(Query { database, identity, statement, returns: Returns::Many, json_columns, params })
}

/// The column of each lookup, with a `~` if the query converts a side.
fn columns(condition: &str, dialect: Dialect) -> String {
    let lookups = Lookups::find(&query(&format!("SELECT * FROM t WHERE {condition}"), dialect).unwrap(), dialect);
    let text = |span: &Span| Statement::of(lookups.lexemes.parts(span.clone())).render(|_| "?".into());
    let describe = |lookup: &Lookup| {
        let columns: Vec<_> = lookup.columns.iter().map(|span| text(span).trim().to_owned()).collect();
        format!("{}{}", if lookup.converts { "~" } else { "" }, columns.join("|"))
    };
    lookups.iter().map(describe).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_test_of_a_column_and_a_text_for_equality_is_a_lookup() {
    let cases = [
        ("t.end=:a ORDER BY x", "t.end"),
        (":a = x AND (:b IS NULL OR y IN (:b, 'new')) LIMIT :n", "y x"),
        ("(x, y) = (:a, :b)", "x y"),
        ("(x, y) IN ((:a, :b))", "x y"),
        (":a IN (x, y)", "x|y"),
        ("lower(trim(x)) = lower(:a)", "~x"),
        ("left(x, 2) = CAST(:a AS char(2))", "~left(x, 2)"),
        ("x = coalesce(:a, x)", "x"),
        ("EXISTS (SELECT 1 FROM u JOIN v ON v.x = :a LEFT JOIN w ON true)", "v.x"),
    ];
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        for (condition, expected) in cases {
            assert_eq!(columns(condition, dialect), expected, "{condition}");
        }
    }
    let postgres = [
        ("x = ANY(:list::text[])", "x"),
        (":a = ANY(x)", "x"),
        ("x @> ARRAY[:a] AND y && :list", "x y"),
        ("x = :a::text::int", "~x"),
        ("x::date = :a::date", "~x::date"),
        ("x->>'k' IS NOT DISTINCT FROM :a", "x->>'k'"),
    ];
    for (condition, expected) in postgres {
        assert_eq!(columns(condition, Dialect::Postgres), expected, "{condition}");
    }
    assert_eq!(columns("`x` <=> :a && y IN (:list)", Dialect::MySql), "`x` y");
}

#[test]
fn searches_ranges_switches_and_typed_values_are_no_lookups() {
    let conditions = [
        "x LIKE concat('%', :a, '%')",
        "x LIKE :a",
        "x >= :a AND y != :b AND z NOT IN (:list)",
        ":a = 'new' OR :b IN ('x', 1) OR :a = :b",
        "x = :n",
        "x = md5(:a)",
        "x @> :a",
        "(@v := :a)",
    ];
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        for condition in conditions {
            assert_eq!(columns(condition, dialect), "", "{condition}");
        }
    }
}

#[test]
fn any_statement_comes_out_whole_when_no_lookup_is_made_exact() {
    let mut random = StdRng::seed_from_u64(3);
    let bits =
        [" :a", " :list", " x", "=", " IN ", "(", ")", "[", "]", ",", "::", " lower(", " ANY(", " AND ", "'é'", "@>"];
    let mut found = 0;
    for dialect in [Dialect::Postgres, Dialect::MySql].repeat(10_000) {
        let soup: String = (0..random.random_range(0..10)).map(|_| *bits.choose(&mut random).unwrap()).collect();
        let Some(query) = query(&format!("SELECT {soup}"), dialect) else { continue };
        let lookups = Lookups::find(&query, dialect);
        assert_eq!(lookups.exact_query(&[], &query.params, &[]).statement, query.statement, "{soup}");
        let exact = lookups.exact_query(&Vec::from_iter(lookups.iter()), &query.params, &[]);
        assert!(exact.statement.slots().all(|slot| slot.param < exact.params.len()), "{soup}");
        found += lookups.iter().count();
    }
    assert!(found > 10, "{found}");
}
