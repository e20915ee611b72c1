//! How nginx, Varnish and HAProxy are set up.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::connection::Address;
use crate::proxy::Setup;

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Nginx,
    NginxSendfile,
    /// nginx with its `slice` module, which fetches and stores a body in ranges.
    NginxSlice,
    Varnish,
    Haproxy,
}

/// Where a program is installed. Debian keeps servers outside an ordinary user's PATH.
pub fn installed(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// The first number with a dot in what the program prints for this flag.
pub fn version(program: &str, flag: &str) -> Option<String> {
    let output = Command::new(installed(program)?).arg(flag).output().ok()?;
    let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| word.contains('.')).map(Into::into)
}

impl Peer {
    /// The order of the page's columns.
    pub const COLUMNS: &[Peer] = &[Peer::Nginx, Peer::NginxSendfile, Peer::NginxSlice, Peer::Varnish, Peer::Haproxy];
    /// All that take part in rows of hits.
    pub const ALL: &[Peer] = &[Peer::Nginx, Peer::NginxSendfile, Peer::Varnish, Peer::Haproxy];
    /// For rows where sendfile makes no difference.
    pub const PROGRAMS: &[Peer] = &[Peer::Nginx, Peer::Varnish, Peer::Haproxy];

    pub fn name(self) -> &'static str {
        match self {
            Peer::Nginx => "nginx",
            Peer::NginxSendfile => "nginx sendfile",
            Peer::NginxSlice => "nginx slice",
            Peer::Varnish => "Varnish",
            Peer::Haproxy => "HAProxy",
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Peer::Nginx | Peer::NginxSendfile | Peer::NginxSlice => "nginx",
            Peer::Varnish => "varnishd",
            Peer::Haproxy => "haproxy",
        }
    }

    pub fn version(self) -> Option<String> {
        version(self.program(), if self == Peer::Varnish { "-V" } else { "-v" })
    }

    /// nginx's cache is files, so it gets a folder in memory. Varnish runs compiled code from its folder,
    /// which /dev/shm often forbids.
    pub fn parent_folder(self) -> PathBuf {
        if self == Peer::Varnish { std::env::temp_dir() } else { "/dev/shm".into() }
    }

    /// Writes the config into `folder`, and returns the command that runs it.
    pub fn command(self, setup: &Setup, listen: &Address, folder: &Path) -> Command {
        let (mut command, file) = (Command::new(installed(self.program()).unwrap()), folder.join("config"));
        let listen = match (listen, self) {
            (Address::Tcp(address), _) => address.to_string(),
            (Address::Unix(path), Peer::Nginx | Peer::NginxSendfile | Peer::NginxSlice) => {
                format!("unix:{}", path.display())
            }
            (Address::Unix(path), _) => path.display().to_string(),
        };
        let config = match self {
            Peer::Nginx | Peer::NginxSendfile | Peer::NginxSlice => {
                command.arg("-p").arg(folder).args(["-e", "stderr", "-c"]);
                nginx(setup, &listen, self)
            }
            Peer::Varnish => {
                command.args(["-F", "-j", "none", "-T", "none", "-a", &listen, "-n"]).arg(folder.join("work"));
                command.args(["-s", &format!("malloc,{}m", setup.mebibytes), "-p", "listen_depth=4096"]);
                command.args(["-p", "feature=+http2", "-f"]);
                varnish(setup)
            }
            Peer::Haproxy => {
                command.args(["-db", "-f"]);
                haproxy(setup, &listen)
            }
        };
        std::fs::write(&file, config).unwrap();
        command.arg(file);
        command
    }
}

fn nginx(setup: &Setup, listen: &str, variant: Peer) -> String {
    let Setup { origin, mebibytes, .. } = setup;
    let sendfile = if variant == Peer::NginxSendfile { "on" } else { "off" };
    let slice = "slice 1m; proxy_cache_key $request_uri$slice_range; proxy_set_header Range $slice_range;";
    let slice = if variant == Peer::NginxSlice { slice } else { "" };
    let protocol = if setup.http2 { "http2" } else { "" };
    let buffer = if setup.large_bodies { "256k" } else { "32k" };
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {it};"));
    let temporary = temporary.join(" ");
    // `user` is ignored unless root runs this, and then the workers could not enter the folder without it.
    format!(
        "daemon off;
        user root;
        pid pid;
        error_log stderr;
        worker_processes 1;
        events {{ worker_connections 4096; }}
        http {{
            {temporary}
            access_log off;
            sendfile {sendfile};
            tcp_nopush {sendfile};
            output_buffers 2 {buffer};
            open_file_cache max=10000;
            keepalive_requests 1000000000;
            proxy_cache_path cache keys_zone=entries:32m max_size={mebibytes}m inactive=1h use_temp_path=off;
            upstream origin {{ server {origin}; keepalive 256; keepalive_requests 1000000000; }}
            server {{
                listen {listen} {protocol} backlog=4096;
                location / {{
                    proxy_pass http://origin;
                    proxy_http_version 1.1;
                    proxy_set_header Host $host;
                    proxy_set_header Connection '';
                    proxy_cache entries;
                    {slice}
                    proxy_cache_valid 404 1m;
                    proxy_cache_lock on;
                    proxy_cache_lock_age 30s;
                    proxy_cache_lock_timeout 30s;
                    proxy_cache_revalidate on;
                    proxy_cache_background_update on;
                    proxy_cache_use_stale updating error timeout http_503;
                }}
            }}
        }}"
    )
}

fn varnish(setup: &Setup) -> String {
    format!(
        "vcl 4.1;
        backend origin {{ .host = \"{}\"; }}
        sub vcl_backend_response {{
            set beresp.grace = 10m;
            if (bereq.is_bgfetch && beresp.status >= 500) {{ return (abandon); }}
        }}",
        setup.origin
    )
}

fn haproxy(setup: &Setup, listen: &str) -> String {
    let Setup { origin, mebibytes, .. } = setup;
    let protocol = if setup.http2 { "proto h2" } else { "" };
    let buffer = if setup.large_bodies { 256 << 10 } else { 16 << 10 };
    // HAProxy allows an object to take up to half of the cache.
    let largest = if setup.large_bodies { (mebibytes << 20) / 2 } else { 8_000_000 };
    let share = setup.origin_share.unwrap_or(0);
    format!(
        "global
            nbthread 1
            maxconn 4096
            tune.bufsize {buffer}
        cache entries
            total-max-size {mebibytes}
            max-object-size {largest}
            max-age 3600
            process-vary on
        listen proxy
            mode http
            bind {listen} {protocol}
            timeout connect 30s
            timeout client 1m
            timeout server 1m
            http-reuse always
            http-request cache-use entries
            http-response cache-store entries
            server origin {origin} maxconn {share}\n"
    )
}
