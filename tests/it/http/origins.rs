//! How the origin is reached: TLS, unix sockets, names, and loops.

use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use rcgen::{CertifiedKey, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use tempfile::TempDir;

use super::manual::*;
use crate::support::*;

const CACHED: &str = "HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 2\r\n\r\nhi";

pub fn certificate(name: &str) -> CertifiedKey<KeyPair> {
    rcgen::generate_simple_self_signed([name.to_owned()]).unwrap()
}

pub fn accept_tls(origin: &Manual, own: &CertifiedKey<KeyPair>) -> StreamOwned<ServerConnection, std::net::TcpStream> {
    let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = builder.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), origin.connection())
}

pub fn node_trusting(origin: &Manual, trusted: &CertifiedKey<KeyPair>, dir: &TempDir) -> Node {
    let ca_file = dir.path().join("ca.pem");
    fs::write(&ca_file, trusted.cert.pem()).unwrap();
    let url = format!("https://localhost:{}", origin.port.number);
    Node::builder()
        .config(&format!("origin: {{url: '{url}', ca_file: {ca_file:?}, headers: {{X-API-Key: k}}}}"))
        .start()
}

#[test]
fn https_origin_is_asked_under_its_own_name_with_the_configured_headers() {
    let (origin, own, dir) = (Manual::start(), certificate("localhost"), TempDir::new().unwrap());
    let node = node_trusting(&origin, &own, &dir);

    let mut client = node.begin("/a");
    let mut peer = accept_tls(&origin, &own);
    let head = peer.head();
    assert_eq!(peer.conn.server_name(), Some("localhost"));
    assert!(head.contains(&format!("host: localhost:{}", origin.port.number)), "{head}");
    assert!(head.contains("x-api-key: k") && !head.contains(HOST), "{head}");
    peer.say(CACHED);
    assert_eq!(client.finish().text(), "hi");
    assert!(node.get_with("/a", &[("Host", "other.test")]).is_hit());
}

#[test]
fn https_origin_with_an_untrusted_or_misnamed_certificate_is_sent_nothing() {
    let (stranger, expected, misnamed) =
        (certificate("localhost"), certificate("localhost"), certificate("other.test"));
    for (own, trusted) in [(&stranger, &expected), (&misnamed, &misnamed)] {
        let (origin, dir) = (Manual::start(), TempDir::new().unwrap());
        let node = node_trusting(&origin, trusted, &dir);

        let mut client = node.begin("/a");
        assert!(accept_tls(&origin, own).read(&mut [0]).is_err());
        let response = client.finish();
        assert_eq!((response.status, response.detail()), (502, Some("origin-unreachable")));
        assert!(node.process.output().contains("certificate"));
    }
}

#[test]
fn unix_sockets_work_on_both_sides() {
    let dir = TempDir::new().unwrap();
    let (front, back) = (dir.path().join("front"), dir.path().join("back"));
    let origin = UnixListener::bind(&back).unwrap();
    origin.set_nonblocking(true).unwrap();
    let yaml = format!("{{listen: 'unix:{}', origin: 'unix:{}'}}", front.display(), back.display());
    let _node = Node::builder().config(&yaml).start();

    let mut client = UnixStream::connect(&front).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.say(&"GET /a HTTP/1.1\r\nHost: shop.test\r\n\r\n".repeat(2));
    let (mut peer, _) = eventually_some("the node connects", || origin.accept().ok());
    peer.set_nonblocking(false).unwrap();
    assert!(peer.head().contains("host: shop.test"));
    peer.say(CACHED);
    assert!(client.until("\r\n\r\nhi").contains("stored"));
    assert!(client.until("\r\n\r\nhi").contains("herdgate; hit"));
}

/// nss_wrapper gives the node a hosts file of its own.
#[cfg(target_os = "linux")]
#[test]
fn busy_connection_leaves_an_address_that_the_name_no_longer_has() {
    let (old, dir) = (Origin::caching("no-store"), TempDir::new().unwrap());
    let new = TcpListener::bind(("127.0.0.2", old.addr().port())).unwrap();
    let hosts = dir.path().join("hosts");
    fs::write(&hosts, "127.0.0.1 app.test\n").unwrap();
    let node = Node::builder().config(&format!("origin: http://app.test:{}", old.addr().port()));
    let node = node.env("LD_PRELOAD", "libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", hosts.to_str().unwrap()).start();
    assert_eq!(node.get("/a").text(), "v1");

    thread::spawn(move || {
        let (mut peer, _) = new.accept().unwrap();
        peer.head();
        peer.say(CACHED);
    });
    let mut file = File::options().write(true).open(&hosts).unwrap();
    file.say("127.0.0.2");
    // The file is read again only when the second of its change differs.
    file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    eventually("the new address answers", || node.get("/a").text() == "hi");
}

#[test]
fn request_that_comes_back_to_its_node_is_stopped() {
    let (first, second) = (Port::free(), Port::free());
    let start = |own: &Port, next: &Port| {
        Node::builder().config(&format!("{{listen: '{}', origin: '{}'}}", own.addr(), next.url())).start()
    };
    let _nodes = [start(&first, &second), start(&second, &first)];

    for method in ["GET", "POST"] {
        assert_eq!(Request::new(first.addr(), method, "/a").send().status, 508);
    }
}

#[test]
fn chain_of_nodes_is_no_loop() {
    let origin = Origin::caching("max-age=60");
    let inner = Node::start(&origin, "");
    let outer = Node::builder().config(&format!("origin: http://{}", inner.addr())).start();

    assert_eq!(outer.get("/a").text(), "v1");
    assert_eq!(origin.last_request().header("via").unwrap().matches("1.1 herdgate-").count(), 2);
}
