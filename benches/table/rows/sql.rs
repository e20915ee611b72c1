//! The blog of deploy/blog on PostgreSQL, through herdgate and straight from the database.

use std::fmt::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Figures;
use super::hits::compare_with_plain;
use crate::connection::HOST;
use crate::figure::Figure;
use crate::it::sql::database::{Database, Engine};
use crate::load::{Load, block_on, quantile};
use crate::origin::Origin;
use crate::proxy::{Proxy, Setup, medians};

const CONFIG: &str = include_str!("../../../deploy/blog/config.yaml");
const SCHEMA: &str = include_str!("../../../deploy/blog/schema.sql");

struct Blog {
    proxy: Proxy,
    origin: Origin,
    database: Database,
}

/// A route with one parameter, and the values that each round reads it with.
struct RouteReads {
    route: &'static str,
    parameter: &'static str,
    /// The target, up to the value.
    prefix: &'static str,
    values: std::ops::RangeInclusive<u64>,
    /// How many rows a value must return.
    rows: fn(u64) -> u64,
}

#[derive(Clone, Copy, PartialEq)]
enum ReadPath {
    Straight,
    Miss,
    Hit,
}

impl Blog {
    fn start() -> Blog {
        let (origin, database) = (Origin::instant(), Database::start(Engine::Postgres, SCHEMA));
        database.sql("ALTER ROLE app SET log_statement = none");
        // Listening for notifications is off, because its first connection would purge the cache.
        let url = format!("databases: {{blog: {{url: '{}?sslmode=disable', listen: null}}}}", database.url());
        Blog { proxy: Setup::new(&origin).with(CONFIG).with(&url).herdgate(), origin, database }
    }

    /// The median in milliseconds, with a prepared statement on an open connection, and the rows left undecoded.
    fn straight(&self, reads: &RouteReads) -> Result<f64> {
        let config: serde_json::Value = serde_yaml::from_str(CONFIG)?;
        let route = config["routes"].as_array().into_iter().flatten().find(|route| route["name"] == reads.route);
        let query = route.and_then(|route| route["sql"]["query"].as_str()).context("the blog has no such route")?;
        block_on(async {
            let (client, connection) = tokio_postgres::connect(&self.database.url(), tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            let statement = client.prepare(&query.replace(reads.parameter, "$1")).await?;
            let mut times = Vec::new();
            // The first pass warms the new connection, as herdgate's pool is warm.
            for value in reads.values.clone().chain(reads.values.clone()) {
                let start = Instant::now();
                let rows = client.query(&statement, &[&(value as i64)]).await?;
                times.push(start.elapsed().as_secs_f64() * 1e3);
                ensure!(rows.len() as u64 == (reads.rows)(value), "the database returned {} rows", rows.len());
            }
            Ok(quantile(times.split_off(times.len() / 2), 0.5))
        })
    }

    fn through(&self, reads: &RouteReads, path: ReadPath) -> Result<f64> {
        let (prefix, first, count) = (reads.prefix, *reads.values.start(), reads.values.clone().count() as u64);
        let load = Load::new(move |n, out| write!(out, "{prefix}{}", first + n % count).unwrap());
        let load = Load { headers: format!("host: {HOST}\r\n"), ..load.on(1) };
        let load = if path == ReadPath::Miss {
            ensure!(self.proxy.node().admin_post("/purge", json!({"everything": true})).status == 200, "no purge");
            load.expecting("stored")
        } else {
            load.send(&self.proxy.address, count)?;
            load.expecting("hit")
        };
        Ok(load.send(&self.proxy.address, count)?.micros(0.5) / 1e3)
    }

    fn compare(&self, reads: RouteReads) -> Figures {
        let last = *reads.values.end();
        let answer = self.proxy.node().get(&format!("{}{last}", reads.prefix)).json();
        let rows = answer.as_array().map_or(u64::from(answer["id"] == last), |rows| rows.len() as u64);
        ensure!(rows == (reads.rows)(last), "herdgate returned {rows} rows");

        let round = |&path: &ReadPath| {
            if path == ReadPath::Straight { self.straight(&reads) } else { self.through(&reads, path) }
        };
        let times = medians(&[ReadPath::Straight, ReadPath::Miss, ReadPath::Hit], round)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let (straight, miss, hit) = (times[0], times[1], times[2]);
        Ok(vec![
            Figure::new("straight from the database, ms", straight),
            Figure::new("a miss, ms", miss).at_most(straight + (0.2 * straight).max(0.5)),
            Figure::new("a hit, ms", hit),
        ])
    }
}

pub fn one_row() -> Figures {
    Blog::start().compare(RouteReads {
        route: "post",
        parameter: ":id",
        prefix: "/posts/",
        values: 1..=200,
        rows: |_| 1,
    })
}

pub fn many_rows() -> Figures {
    let (prefix, values) = ("/posts/latest?limit=", 9994..=10_000);
    Blog::start().compare(RouteReads { route: "latest", parameter: ":limit", prefix, values, rows: |limit| limit })
}

pub fn hit() -> Figures {
    let blog = Blog::start();
    let plain = format!("/3600/{}/product", blog.proxy.node().get("/posts/1").body.len());
    // The route supplies the lifetime, so request headers can choose the entry. It is warmed with the load's own.
    let load = Load::of("/posts/1");
    load.send(&blog.proxy.address, 1)?;
    compare_with_plain(&blog.proxy, &blog.origin, &plain, load.expecting("hit"))
}
