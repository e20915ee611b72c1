//! What purges cost, and what they leave alone.

use std::fmt::Write;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Figures;
use crate::connection::Address;
use crate::figure::Figure;
use crate::herd::Fleet;
use crate::load::{Load, Until, quantile};
use crate::machine::{self, Cores, MIB, peak_resident};
use crate::origin::Origin;
use crate::peers;
use crate::proxy::{Proxy, Setup};
use crate::support::Redis;

/// Calls of `POST /purge` on one node.
pub struct Purges {
    pub load: Load,
    pub admin: Address,
}

impl Purges {
    /// The nth call purges these tags.
    fn new(proxy: &Proxy, tags: impl Fn(u64) -> Vec<String> + Send + Sync + 'static) -> Purges {
        let admin = proxy.node().admin_addr();
        let load = Load { headers: format!("host: {admin}\r\n"), connections: 1, ..Load::of("/purge") };
        let load = load.posting(move |n, out| write!(out, "{}", serde_json::json!({ "tags": tags(n) })).unwrap());
        Purges { load, admin: Address::Tcp(admin) }
    }

    /// Each call purges a new tag that no entry has.
    pub fn unrelated(proxy: &Proxy) -> Purges {
        Purges::new(proxy, |n| vec![format!("unrelated:{n}")])
    }

    fn millis(&self, count: u64, fraction: f64) -> Result<f64> {
        Ok(self.load.send(&self.admin, count)?.micros(fraction) / 1e3)
    }
}

pub fn size() -> Figures {
    // Each entry has five tags, which gives five purges to time before the sweep in the background gets far.
    const ROUTES: &str = "routes: [{name: tagged, path: '/3600/100/{set}/{id}', \
        tags: ['{set}:0', '{set}:1', '{set}:2', '{set}:3', '{set}:4']}]";
    let (origin, redis) = (Origin::instant(), Redis::start());
    let proxy = Setup { mebibytes: 512, ..Setup::new(&origin) }.joining(&redis).with(ROUTES).herdgate();
    let (few, many) = (Load::cycle("/3600/100/few", 10), Load::cycle("/3600/100/many", 100_000));
    many.send(&proxy.address, 100_000)?;
    few.send(&proxy.address, 10)?;
    Purges::unrelated(&proxy).millis(200, 0.5)?;

    let purges = Purges::new(&proxy, |n| vec![format!("{}:{}", ["few", "many"][n as usize % 2], n / 2)]);
    let latencies = purges.load.send(&purges.admin, 10)?.latencies;
    let [small, large] = [0, 1].map(|set| quantile(latencies.iter().skip(set).step_by(2).copied().collect(), 0.5));
    origin.take_calls();
    few.send(&proxy.address, 10)?;
    many.send(&proxy.address, 1000)?;
    ensure!(origin.take_calls() == 1010, "purged entries were still served");
    Ok(vec![
        Figure::new("10 entries, ms", small * 1e3),
        Figure::new("100,000 entries, ms", large * 1e3),
        Figure::new("100,000 over 10", large / small).at_most(1.5),
    ])
}

pub fn confirmation() -> Figures {
    Cores::Both.enter();
    let fleet = Fleet::start(None, 8, Origin::instant(), |setup| setup);
    let answer = fleet.nodes[0].node().admin_post("/purge", serde_json::json!({"tags": ["first"]})).json();
    ensure!(answer["confirmed"].as_array().is_some_and(|nodes| nodes.len() == 8), "the answer was {answer}");
    Ok(vec![Figure::new("p99, ms", Purges::unrelated(&fleet.nodes[0]).millis(1000, 0.99)?).at_most(10.0)])
}

pub fn flood() -> Figures {
    under_pressure(1000.0, |proxy, pass| {
        // A node remembers 100,000 purges. Batches take it past that sooner than the steady rate would.
        let batches = Purges::new(proxy, move |n| (0..500).map(|tag| format!("batch:{pass}:{n}:{tag}")).collect());
        Load { rate: Some(60.0), ..batches.load }.send(&batches.admin, 240)?;
        let steady = Purges::new(proxy, move |n| vec![format!("steady:{pass}:{n}")]);
        let load = Load { rate: Some(1000.0), connections: 32, ..steady.load };
        Ok(load.run(&steady.admin, Until::Elapsed(Duration::from_secs(2)))?.rate())
    })
}

pub fn writes() -> Figures {
    let writes = Load::ever_new("/private/100/order").posting(|_, body| body.push_str("{}"));
    let writes = Load { rate: Some(5000.0), ..writes };
    // A node remembers 25,000 such writes.
    under_pressure(5000.0, |proxy, _| Ok(writes.run(&proxy.address, Until::Elapsed(Duration::from_secs(7)))?.rate()))
}

/// Runs `apply_load` twice on one of two warm nodes. The first fills every bounded table, so the second shows a leak.
/// `apply_load` returns the rate that it reached.
fn under_pressure(rate: f64, apply_load: impl Fn(&Proxy, u32) -> Result<f64>) -> Figures {
    const WARM: u64 = 2000;
    Cores::Both.enter();
    let fleet = Fleet::start(None, 2, Origin::instant(), |setup| setup.with("defaults: {tags: [warm]}"));
    let warm = Load::cycle("/3600/1024/warm", WARM);
    let read = || fleet.nodes.iter().try_for_each(|node| warm.send(&node.address, WARM).map(drop));
    let peak = || fleet.nodes.iter().map(|node| peak_resident(node.pid())).fold(0.0, f64::max);
    read()?;
    apply_load(&fleet.nodes[0], 0)?;
    let first = peak();
    let reached = apply_load(&fleet.nodes[0], 1)?;
    let second = peak();
    fleet.take_calls();
    read()?;
    Ok(vec![
        Figure::new("reached per second", reached).at_least(0.98 * rate),
        Figure::new("unrelated entries fetched again", fleet.take_calls()).exactly(0.0),
        Figure::new("peak resident MiB", second / MIB),
        Figure::new("its growth in the second half, %", 100.0 * (second / first - 1.0)).at_most(10.0),
    ])
}

pub fn instructions() -> Figures {
    const BATCHES: u64 = 30;
    const HITS: u64 = 100;
    if peers::installed("valgrind").is_none() {
        println!("  valgrind is not installed");
        return Ok(Vec::new());
    }
    let (origin, folder) = (Origin::instant(), TempDir::new()?);
    let setup = Setup::new(&origin).with("routes: [{name: p, path: '/3600/1024/p/{id}', tags: ['p:{id}', all]}]");
    let file = format!("--callgrind-out-file={}/counts", folder.path().display());
    let proxy =
        setup.herdgate_from(setup.builder().under(&["valgrind", "--tool=callgrind", "--separate-threads=yes", &file]));
    let purges = Purges::unrelated(&proxy);
    let mut dumps = 0;
    let mut count = |hits: Option<&Load>, purging: bool| -> Result<f64> {
        for _ in 0..BATCHES {
            purging.then(|| purges.millis(1, 0.5)).transpose()?;
            hits.map(|hits| hits.send(&proxy.address, HITS)).transpose()?;
        }
        let vgdb = Command::new("vgdb").args([&format!("--pid={}", proxy.pid()), "dump"]).output()?;
        dumps += 1;
        // Counts only the serving thread. The sweep on the other is paced by the clock, which valgrind distorts.
        let total = machine::field(&format!("{}/counts.{dumps}-01", folder.path().display()), "totals");
        Ok(total.with_context(|| format!("callgrind wrote no counts: {vgdb:?}"))?.parse::<f64>()?
            / (BATCHES * HITS) as f64)
    };
    let [one, each] = [1, HITS].map(|keys| Load::cycle("/3600/1024/p", keys).on(1));
    count(Some(&each), true)?;
    // The instructions of the purges themselves are subtracted from those of the hits.
    let own = count(None, true)?;
    let mut added = |hits: Load| -> Result<(f64, f64)> {
        let hits = hits.expecting("memory");
        let quiet = count(Some(&hits), false)?;
        Ok((quiet, 100.0 * ((count(Some(&hits), true)? - own) / quiet - 1.0)))
    };
    let ((quiet, usual), (_, worst)) = (added(one)?, added(each)?);
    Ok(vec![
        Figure::new("instructions per hit", quiet),
        Figure::new("added by a purge every 100 hits, %", usual).under(3.0),
        Figure::new("added if each hit is its entry's first since a purge, %", worst),
    ])
}
