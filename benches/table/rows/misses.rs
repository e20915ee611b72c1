//! What a request that reaches the origin costs.

use anyhow::{Result, ensure};

use super::Figures;
use crate::connection::Address;
use crate::load::Load;
use crate::origin::Origin;
use crate::peers::Peer;
use crate::proxy::{Proxy, Setup};
use crate::support::Redis;

pub fn uncacheable() -> Figures {
    passed_through(Load::ever_new("/private/1024/account"))
}

pub fn post() -> Figures {
    passed_through(
        Load::ever_new("/private/1024/order").posting(|_, body| body.push_str(r#"{"product": 42, "count": 1}"#)),
    )
}

fn passed_through(load: Load) -> Figures {
    let (origin, redis) = (Origin::instant(), Redis::start());
    let contenders = Setup::new(&origin).joining(&redis).contenders(Peer::PROGRAMS);
    let cost = contenders.compare("requests per CPU second", |proxy| reaching(&origin, proxy, &load))?;
    let single = load.on(1);
    let added = contenders.compare("added at p50, µs", |proxy| {
        let direct = single.send(&Address::Tcp(origin.addr()), 500)?.micros(0.5);
        Ok(proxy.round(&single)?.micros(0.5) - direct)
    })?;
    Ok(vec![cost.at_least_times(1.0, Some(Peer::Nginx)), added.under(100.0)])
}

pub fn stored() -> Figures {
    let origin = Origin::instant();
    let contenders = Setup { mebibytes: 512, ..Setup::new(&origin) }.contenders(Peer::PROGRAMS);
    for _ in 0..2 {
        contenders.send(&Load::cycle("/3600/1024/twice", 100), 100)?;
    }
    ensure!(origin.take_calls() == 100 * contenders.0.len() as u64, "the answers were not stored");
    let load = Load::ever_new("/3600/1024/new").expecting("stored");
    let figure = contenders.compare("requests per CPU second", |proxy| reaching(&origin, proxy, &load))?;
    Ok(vec![figure.at_least_times(1.0, Some(Peer::Varnish))])
}

/// Requests per CPU second, of which each must reach the origin once.
fn reaching(origin: &Origin, proxy: &Proxy, load: &Load) -> Result<f64> {
    origin.take_calls();
    let before = load.sent();
    let figure = proxy.per_cpu_second(load)?;
    let (sent, calls) = (load.sent() - before, origin.take_calls());
    ensure!(sent == calls, "{sent} requests made {calls} origin calls");
    Ok(figure)
}
