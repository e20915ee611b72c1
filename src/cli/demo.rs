//! `herdgate demo`: a slow origin, a node in front of it and their clients, all in this process.

mod shop;
mod shoppers;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use super::error::CommandError;
use super::output::Column::{Number, Text};
use super::output::{print, table};
use super::process;
use crate::config::{Address, FromText, Source};
use crate::server::{self, Server};
use shop::Shop;
use shoppers::Shoppers;

const HERD: usize = 200;
const TRAFFIC_LASTS: Duration = Duration::from_secs(15 * 60);

#[derive(clap::Args)]
pub struct DemoCommand {
    /// The proxy's loopback address [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = loopback)]
    listen: Option<SocketAddr>,
    /// The dashboard's loopback address [default: 127.0.0.1:9280, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = loopback)]
    admin_listen: Option<SocketAddr>,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    match Address::from_text(text) {
        Ok(Address::Tcp(address)) if address.ip().is_loopback() => Ok(address),
        _ => Err("the demo listens on loopback only: expected an address such as 127.0.0.1:8080"),
    }
}

fn usual_or_free(port: u16) -> SocketAddr {
    let is_free = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (Ipv4Addr::LOCALHOST, if is_free { port } else { 0 }).into()
}

impl DemoCommand {
    pub async fn run(self) -> Result<(), CommandError> {
        process::allow_many_sockets();
        let stop = process::stop_signal()?;
        let shop = Shop::open()?;
        let source = Source {
            origin: Some(format!("http://{}", shop.address)),
            listen: Some(self.listen.unwrap_or_else(|| usual_or_free(8080)).to_string()),
            admin_listen: Some(self.admin_listen.unwrap_or_else(|| usual_or_free(9280)).to_string()),
            ..Default::default()
        };
        let config = source.parse(include_str!("demo/config.yaml")).map_err(CommandError::usage)?;
        let server = Server::bind(server::prepare(config)?)?;
        let (proxy, admin) = (server.address().clone(), server.admin_address().clone());
        let show = async {
            compare(&shop, &proxy).await?;
            invite(&proxy, &admin)?;
            let _ = tokio::time::timeout(TRAFFIC_LASTS, Shoppers::new(&proxy).browse()).await;
            print("The built-in shoppers have left. Still serving.")?;
            std::future::pending().await
        };
        // The demo has no requests that need to finish, so it exits without draining the node.
        tokio::select! {
            () = stop => Ok(()),
            served = server.run(std::future::pending()) => Ok(served?),
            failed = show => failed,
        }
    }
}

async fn compare(shop: &Shop, proxy: &Address) -> Result<(), CommandError> {
    print(&format!(
        "The built-in origin takes {} ms for a page and works on {} at a time.\n\
         {HERD} clients ask it for the same page at once:\n",
        shop::PAGE_TAKES.as_millis(),
        shop::WORKERS
    ))?;
    let direct = Address::Tcp(shop.address);
    let mut rows = Vec::new();
    for (name, address) in [("without herdgate", &direct), ("herdgate, cold", proxy), ("herdgate, warm", proxy)] {
        let before = shop.calls();
        let waits = Shoppers::new(address).herd("/products/1", HERD).await?;
        let [median, longest] = [HERD / 2, HERD - 1].map(|rank| format!("{} ms", waits[rank].as_millis()));
        rows.push([name.into(), (shop.calls() - before).to_string(), median, longest]);
    }
    Ok(table([Text(""), Number("origin calls"), Number("median wait"), Number("longest wait")], rows)?)
}

fn invite(proxy: &Address, admin: &Address) -> std::io::Result<()> {
    print(&format!(
        "
Dashboard  http://{admin}/

Ask twice, and watch Cache-Status turn from a miss into a hit:
  curl -i http://{proxy}/products/99
Find out why a page is not cached:
  herdgate explain http://{proxy}/cart --admin {admin}

Built-in shoppers keep the dashboard moving for {} minutes. Ctrl-C stops the demo.",
        TRAFFIC_LASTS.as_secs() / 60
    ))
}
