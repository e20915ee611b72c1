//! Requests share a key exactly when they bind the same values, and scanning a statement changes nothing but comments.
#![no_main]

use std::sync::LazyLock;

use herdgate_fuzz::policy::sql::{Cardinality, Dialect, Param, Query, Returns, Sql, Statement};
use herdgate_fuzz::policy::{ParamKind, Route, Router};

const PATH: &str = "/t/{p}";
const NAMES: [&str; 6] = ["p", "i", "d", "b", "l", "s"];

static ROUTE: LazyLock<(Sql, Router)> = LazyLock::new(|| {
    let optional = |name, kind| Param { optional: true, ..Param::required(name, false, kind) };
    let params = vec![
        Param::required("p", true, ParamKind::Text),
        Param { default: Some("1".into()), min: Some(-5), max: Some(1000), ..optional("i", ParamKind::Int) },
        optional("d", ParamKind::Decimal),
        optional("b", ParamKind::Bool),
        Param { cardinality: Cardinality::List, ..optional("l", ParamKind::Text) },
        Param { cardinality: Cardinality::Set, ..optional("s", ParamKind::Int) },
    ];
    let statement = Statement::scan("SELECT :p", Dialect::Postgres, &NAMES).unwrap();
    let (database, identity, json_columns) = Default::default();
    let query = Query { database, identity, statement, returns: Returns::Many, json_columns, params };
    let routes = [Route::default(), Route { path: PATH.into(), ..Route::default() }];
    (Sql::new(query, PATH).unwrap(), Router::new(&routes.each_ref().map(Route::pattern)).unwrap())
});

fn key(target: &str) -> Option<String> {
    let ((sql, router), (path, query)) = (&*ROUTE, target.split_once('?').unwrap_or((target, "")));
    let path = Router::plain(path).0;
    let matched = Some(router.find("", &path)).filter(|matched| matched.index == 1)?;
    sql.target(&matched, query).ok()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for target in [format!("/t/{text}"), format!("/t/x?{text}")] {
        let Some(canonical) = key(&target) else { continue };
        let bound = ROUTE.0.bindings(&canonical).expect("a key does not fit its own route");
        assert_eq!(Ok(&bound), ROUTE.0.bindings(&target).as_ref(), "the key binds other values than the request");
        assert_eq!(key(&canonical).as_ref(), Some(&canonical));
        assert!(canonical.parse::<http::Uri>().is_ok() || canonical.len() > 60_000);
        assert!(bound.iter().all(|values| values.len() <= Param::LONGEST_LIST && !values.concat().contains('\0')));
        assert!((-5..=1000).contains(&bound[1][0].parse::<i64>().unwrap()));
    }
    for dialect in [Dialect::Postgres, Dialect::MySql] {
        let source = format!("SELECT {text}");
        let Ok(statement) = Statement::scan(&source, dialect, &NAMES) else { continue };
        let written = statement.render(|placeholder| format!(":{}", NAMES[placeholder.param]));
        assert!(["--", "/*", "#", ";"].iter().any(|mark| text.contains(mark)) || written == source.trim_end());
    }
});
