//! Ids that are malformed or do not exist.

use crate::support::{Fleet, Node, Origin, Reply};

#[test]
fn malformed_id_costs_no_fetch_and_no_entry() {
    let origin = Origin::caching("max-age=600");
    let yaml = "routes:
      - {path: '/int/{id}', params: {id: int}}
      - {path: '/uuid/{id}', params: {id: uuid}}
      - {path: '/sku/{id}', params: {id: {pattern: '[A-Z]{2}-[0-9]+|new'}}}";
    let fleet = Fleet::start(1, &origin, yaml);
    let malformed = [
        "/int/x",
        "/int/1x",
        "/int/1.0",
        "/int/99999999999999999999",
        "/uuid/123",
        "/sku/AB-1x",
        "/sku/renew",
        "/sku/new%0A",
    ];
    for target in malformed {
        let response = fleet[0].get(target);
        assert_eq!((response.status, response.detail()), (404, Some("params")), "{target}");
    }
    assert_eq!(fleet[0].metric("rejections_total{reason=params}"), malformed.len() as f64);
    assert_eq!((origin.total_calls(), fleet[0].metric("memory_entries")), (0, 0.0));
    assert_eq!(fleet.redis.keys("*:ids"), [""; 0]);
    for target in ["/int/42", "/int/-1", "/uuid/67e55044-10b1-426f-9247-bb680e5fe0c8", "/sku/AB-12", "/sku/new"] {
        assert_eq!(fleet[0].get(target).status, 200, "{target}");
    }
}

#[test]
fn scan_of_missing_ids_evicts_no_real_entry() {
    let origin = Origin::start(|call| {
        Reply::status(if call.target.starts_with("/items/real") { 200 } else { 404 }).body(vec![b'x'; 8000])
    });
    let yaml = "{memory: {max_size: 1MiB}, routes: [{path: '/items/{id}', ttl: 10m, null_ttl: 10m}]}";
    let node = Node::start(&origin, yaml);
    let mut client = node.connect();
    (0..80).for_each(|id| drop(client.get(&format!("/items/real{id}"))));
    // Each is read more often than any real entry, so that frequency alone would prefer it.
    for id in 0..400 {
        (0..3).for_each(|_| assert_eq!(client.get(&format!("/items/{id}")).status, 404));
    }
    assert!(node.metric("memory_bytes") <= f64::from(1 << 20) && node.metric("memory_evictions_total") > 0.0);
    assert!((0..80).all(|id| client.get(&format!("/items/real{id}")).is_hit()));
    assert_eq!((origin.total_calls(), node.metric("requests_total{result=null}")), (480, 800.0));
}
