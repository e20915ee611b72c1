//! Starts an installed application on a loopback port.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Port, Process, Request};

/// A fresh instance, which shares no state with any other.
pub struct Application {
    _process: Process,
    port: Port,
    _data: Option<TempDir>,
}

impl Application {
    pub fn django() -> Self {
        let (installed, port, data) = (installed("django"), Port::free(), TempDir::new().unwrap());
        let database = data.path().join("shop.sqlite3");
        fs::copy(installed.join("seed.sqlite3"), &database).unwrap();
        let mut command = Command::new(installed.join("venv/bin/gunicorn"));
        command.args(["--threads", "4", "--keep-alive", "300", "--no-control-socket", "--bind"]);
        command.arg(port.addr().to_string()).arg("django.core.wsgi:get_wsgi_application()");
        command.env("DJANGO_SETTINGS_MODULE", "shop.settings").env("SHOP_DATABASE", database);
        Self::start(command.current_dir(installed), port, Some(data))
    }

    pub fn next() -> Self {
        let port = Port::free();
        let mut command = Command::new("node");
        command.args(["node_modules/next/dist/bin/next", "start", "--keepAliveTimeout", "300000"]);
        command.args(["--hostname", "127.0.0.1", "--port", &port.number.to_string()]);
        Self::start(command.env("NEXT_TELEMETRY_DISABLED", "1").current_dir(installed("next")), port, None)
    }

    pub fn graphql() -> Self {
        let port = Port::free();
        let mut command = Command::new("node");
        command.arg("server.mjs").arg(port.number.to_string());
        Self::start(command.current_dir(installed("graphql")), port, None)
    }

    fn start(command: &mut Command, port: Port, data: Option<TempDir>) -> Self {
        let mut process = Process::spawn(command);
        process.await_listening(port.addr());
        // A server may listen before it has loaded the application. Any answer shows that it has.
        Request::new(port.addr(), "GET", "/ready").send();
        Self { _process: process, port, _data: data }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

fn installed(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("applications").join(name);
    assert!(directory.join("fingerprint").exists(), "{} is missing (tests/run installs it)", directory.display());
    directory
}
