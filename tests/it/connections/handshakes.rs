//! Servers that accept a connection and then stay silent.

use std::io::{Read, Write};

use crate::http::manual::Manual;
use crate::sql::database::USER_ROUTE;
use crate::support::*;

#[test]
fn silent_https_origin_is_given_up_after_the_connect_timeout() {
    let origin = Manual::start();
    let url = format!("https://{}", origin.port.addr());
    let node =
        Node::builder().config(&format!("origin: {{url: '{url}', connect_timeout: 200ms, timeout: 1h}}")).start();

    for (method, target) in [("GET", "/fill"), ("POST", "/write"), ("GET", "/raw<target>")] {
        let response = node.request(method, target).send();
        assert_eq!((response.status, response.detail()), (502, Some("origin-unreachable")), "{target}");
    }
    assert!(node.process.output().contains("origin.connect_timeout"));
}

#[test]
fn database_that_is_silent_in_the_tls_handshake_is_given_up_after_its_timeout() {
    // A MySQL greeting whose capabilities include TLS.
    let greeting = [
        &b"\x0a8.0.0\0\x01\0\0\0abcdefgh\0\xff\xff\x21\x02\0\x0f\0\x15"[..],
        &[0; 10],
        b"ijklmnopqrst\0mysql_native_password\0",
    ]
    .concat();
    let greeting = [&(greeting.len() as u32).to_le_bytes()[..], &greeting].concat();
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, crate::http::origins::certificate("localhost").cert.pem()).unwrap();

    for (scheme, greeting, request, consent) in [("postgres", &[][..], 8, &b"S"[..]), ("mysql", &greeting, 36, b"")] {
        let (server, shim) = (Manual::start(), Shim::compile());
        let url = format!("{scheme}://app@{}/app", server.port.addr());
        let database = format!("databases: {{main: {{url: '{url}', timeout: 60s, ca_file: {:?}}}}}", ca_file.path());
        let node = shim.node().config(&database).config(USER_ROUTE).start();

        let mut client = node.begin("/users/1");
        let (mut peer, mut record_type) = (server.connection(), [0]);
        peer.write_all(greeting).unwrap();
        peer.read_exact(&mut vec![0; request]).unwrap();
        peer.write_all(consent).unwrap();
        peer.read_exact(&mut record_type).unwrap();
        assert_eq!(record_type, [22], "{scheme} begins a TLS handshake");
        shim.advance(60);
        assert_eq!(client.finish().status, 504, "{scheme}");
        peer.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn redis_that_is_silent_in_the_tls_handshake_is_given_up_and_tried_again() {
    let (redis, origin) = (Manual::start(), Origin::caching("max-age=60"));
    let node = Node::start(&origin, &redis_config(&format!("rediss://{}", redis.port.addr())));

    assert_eq!(node.get("/a").text(), "v1");
    redis.connection().read_to_end(&mut Vec::new()).unwrap();
    redis.connection();
    eventually("the cause is logged", || node.process.output().contains("no TLS session"));
}
