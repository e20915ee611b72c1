//! Runs a query on MySQL or MariaDB.

use std::time::Instant;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, Pool, PoolConstraints, PoolOpts, Row, SslOpts, Value, from_row_opt};
use tokio::time::timeout;

use super::bound_query::BoundQuery;
use super::fault::{Fault, unquoted};
use super::mysql_json::MySqlRowWriter;
use super::rows::Rows;
use super::timeouts::{GRACE, KEEPALIVE};
use crate::config::{self, Tls};
use crate::origin::Error;
use crate::policy::ParamKind;
use crate::policy::sql::{Param, Query};
use crate::tls;

/// MariaDB's and MySQL's codes for a query that ran out of time.
const TIMED_OUT: [u16; 2] = [1969, 3024];
/// The server is shutting down, has lost the statement, wants it prepared again, or has ended the connection.
const OUTDATED: [u16; 5] = [1053, 1243, 1615, 1927, 4031];
/// Warnings that the result is not whole: GROUP_CONCAT was cut, a long value became NULL, or rows were left out.
const CUT_SHORT: [u16; 3] = [1260, 1301, 1931];
/// The warning that the server converted a text that is not a valid number or date, such as `1abc` to 1.
const MISREAD: u16 = 1292;

pub struct MySql {
    pool: Pool,
}

fn fault(error: mysql_async::Error) -> Fault {
    let broken = Error::Broken(error.to_string());
    match error {
        mysql_async::Error::Server(error) if TIMED_OUT.contains(&error.code) => Error::Timeout.into(),
        // A syntax error quotes the query.
        mysql_async::Error::Server(error) if error.code == 1064 => {
            Error::Broken("the query has a syntax error (1064)".into()).into()
        }
        mysql_async::Error::Server(error) if error.state.starts_with("22") => {
            Error::Broken(format!("{} ({})", unquoted(&error.message, '\''), error.code)).into()
        }
        mysql_async::Error::Server(error) if !OUTDATED.contains(&error.code) => broken.into(),
        _ => Fault::Outdated(broken),
    }
}

/// An integer is bound as a number, since the server would compare text with a big integer as floating point.
fn single(param: &Param, value: &str) -> Value {
    match param.kind {
        ParamKind::Int => value.parse().map_or(Value::NULL, Value::Int),
        ParamKind::Bool => Value::Int((value == "true").into()),
        _ => value.into(),
    }
}

/// The SQL that stands for one bound value. A decimal is sent as text, so it needs a cast, or the server would
/// calculate with it in floating point. `None` if it has more digits than a DECIMAL can hold.
fn bind_marker(param: &Param, value: &str) -> Option<String> {
    if !matches!(param.kind, ParamKind::Decimal) {
        return Some("?".into());
    }
    let (digits, places) =
        (value.bytes().filter(u8::is_ascii_digit).count(), value.split_once('.').map_or(0, |(_, rest)| rest.len()));
    (digits <= 65 && places <= 30).then(|| format!("CAST(? AS DECIMAL(65, {places}))"))
}

/// Whether a warning quotes this value. The server shortens a long one, and respells all but printable ASCII.
fn quotes(warning: &str, value: &str) -> bool {
    let kept = value.bytes().take(32).take_while(|byte| matches!(byte, b' '..=b'~')).count();
    let close = if kept == value.len() { "'" } else { "" };
    (kept > 0 || value.is_empty()) && warning.contains(&format!("'{}{close}", &value[..kept]))
}

/// MySQL's only arrays are JSON.
fn array(param: &Param, values: &[String]) -> Value {
    match param.kind {
        ParamKind::Int | ParamKind::Decimal | ParamKind::Bool => format!("[{}]", values.join(",")).into(),
        _ => serde_json::Value::from(values).to_string().into(),
    }
}

impl MySql {
    pub fn new(server: &Opts, settings: &config::DatabaseConfig) -> anyhow::Result<MySql> {
        let mut ssl = None;
        if settings.tls == Tls::Verified {
            let roots = tls::certificates(settings.ca_file.as_deref())?.into_iter().map(|root| root.to_vec().into());
            ssl = Some(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots.collect()));
        }
        // Each server reads only the conditional comment that is meant for it.
        let session = format!(
            "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1 \
             /*M! , max_statement_time = {:.3} */ /*!50708 , max_execution_time = {} */",
            settings.timeout.as_secs_f64(),
            settings.timeout.as_millis(),
        );
        let constraints = PoolConstraints::new(settings.pool, settings.pool).unwrap_or_default();
        // A query can leave user variables, named locks and more in its session, even from within a view or a stored
        // function. So the pool resets each connection that comes back, and runs `setup` again, before it lends it out.
        let pool = PoolOpts::new().with_constraints(constraints).with_reset_connection(true);
        let options = OptsBuilder::from_opts(server.clone())
            .ssl_opts(ssl)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE))
            .setup(vec![session, "SET SESSION TRANSACTION READ ONLY".into()])
            .pool_opts(pool);
        Ok(MySql { pool: Pool::new(options) })
    }

    pub(super) async fn run(&self, bound: BoundQuery<'_>) -> Result<Rows, Fault> {
        let connection = timeout(bound.timeout, self.pool.get_conn()).await.map_err(|_| Error::Timeout)?;
        let mut connection = connection.map_err(|error| Error::Unreachable(error.to_string()))?;
        let started = Instant::now();
        match timeout(bound.timeout + GRACE, read(&mut connection, bound)).await {
            // A function that the server's timeout interrupts may return a value as if nothing had happened.
            Ok(Ok(_)) if started.elapsed() >= bound.timeout => Err(Error::Timeout.into()),
            Ok(Err(Fault::Outdated(error))) => {
                let _ = timeout(GRACE, connection.disconnect()).await;
                Err(Fault::Outdated(error))
            }
            Ok(result) => result,
            Err(_) => Err(Error::Timeout.into()),
        }
    }
}

async fn read(connection: &mut Conn, bound: BoundQuery<'_>) -> Result<Rows, Fault> {
    let (Query { statement, params, json_columns, .. }, bindings) = (bound.query, bound.bindings);
    let (mut values, mut unfit) = (Vec::new(), None);
    let text = statement.render(|placeholder| {
        let (param, given) = (&params[placeholder.param], &bindings[placeholder.param]);
        match &given[..] {
            [] => values.push(Value::NULL),
            _ if param.is_list() && !placeholder.in_list => values.push(array(param, given)),
            _ => {
                values.extend(given.iter().map(|value| single(param, value)));
                let markers: Option<Vec<_>> = given.iter().map(|value| bind_marker(param, value)).collect();
                unfit = unfit.or(markers.is_none().then_some(placeholder.param));
                return markers.unwrap_or_default().join(",");
            }
        }
        "?".into()
    });
    if let Some(param) = unfit {
        return Err(Fault::Value(param));
    }
    let mut result = connection.exec_iter(text, values).await.map_err(fault)?;
    let (writer, mut rows) = (MySqlRowWriter::new(result.columns_ref(), json_columns), bound.rows());
    while let Some(row) = result.next().await.map_err(fault)? {
        rows.push(|json| writer.write(&row, json))?;
    }
    if connection.get_warnings() > 0 {
        check_warnings(connection, params, bindings).await?;
    }
    Ok(rows)
}

/// MySQL gives rows and a warning where PostgreSQL would give an error. Such rows are wrong, and must not be cached.
async fn check_warnings(connection: &mut Conn, params: &[Param], bindings: &[Vec<String>]) -> Result<(), Fault> {
    let warnings: Vec<Row> = connection.query("SHOW WARNINGS").await.map_err(fault)?;
    for (_, code, message) in warnings.into_iter().flat_map(from_row_opt::<(Value, u16, Vec<u8>)>) {
        let message = String::from_utf8_lossy(&message);
        if CUT_SHORT.contains(&code) {
            return Err(Error::Broken(format!("the result is not whole: {message} ({code})")).into());
        }
        let is_misread = |(param, values): (&Param, &Vec<String>)| {
            param.is_text() && values.iter().any(|value| quotes(&message, value))
        };
        if let Some(param) = params.iter().zip(bindings).position(is_misread).filter(|_| code == MISREAD) {
            return Err(Fault::Value(param));
        }
    }
    Ok(())
}
