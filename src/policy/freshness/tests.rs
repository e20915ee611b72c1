use rand::RngExt;

use super::*;
use crate::policy::State;
use crate::policy::testing::{NOW, admitted, cases, headers, moment, route};

fn date(time: &str) -> String {
    format!("Mon, 01 Jan 2024 {time} GMT")
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn expires_is_measured_on_the_origins_clock_and_yields_to_directives() {
    let expires = format!("Expires: {}", date("12:10:00"));
    for (lines, lifetime) in [
        (expires.clone(), Some(600)),
        (format!("{expires}\nDate: {}", date("12:09:00")), Some(60)),
        (format!("{expires}\nDate: {}", date("13:00:00")), Some(0)),
        (format!("{expires}\nCache-Control: max-age=5"), Some(5)),
        ("Cache-Control: max-age=5, s-maxage=7".into(), Some(7)),
        ("Expires: 0".into(), Some(0)),
        ("Pragma: no-cache".into(), Some(0)),
        ("Cache-Control: public".into(), None),
    ] {
        let headers = headers(&lines);
        assert_eq!(stated(&headers, &Directives::of(&headers), &moment()), lifetime.map(seconds), "{lines}");
    }
}

#[test]
fn slow_fetch_ages_only_a_response_out_of_another_cache() {
    let at = Moment { took: seconds(4), ..moment() };
    for (lines, expected) in [
        (format!("Date: {}", date("11:59:56")), 0),
        (format!("Date: {}", date("11:59:00")), 55),
        (format!("Date: {}", date("13:00:00")), 0),
        ("Age: 10, 99".into(), 14),
        ("Age: soon".into(), 0),
    ] {
        assert_eq!(age(&headers(&lines), &at), seconds(expected), "{lines}");
    }
}

#[test]
fn windows_come_from_the_origin_then_the_route_unless_it_must_revalidate() {
    let route = Route { stale: seconds(30), ..route() };
    for (value, successful, expected) in [
        ("max-age=60", true, (30, 600)),
        ("max-age=60", false, (0, 0)),
        ("max-age=0", true, (0, 0)),
        ("s-maxage=60", true, (30, 0)),
        ("max-age=0, stale-while-revalidate=5, stale-if-error=9", true, (5, 9)),
        ("max-age=60, proxy-revalidate, stale-while-revalidate=5, stale-if-error=9", true, (0, 0)),
    ] {
        let headers = headers(&format!("Cache-Control: {value}"));
        let (directives, at) = (Directives::of(&headers), moment());
        let lifetime = stated(&headers, &directives, &at).unwrap();
        let freshness = Freshness::new(lifetime, Duration::ZERO, &directives, &route, successful, &at);
        assert_eq!((freshness.stale.as_secs(), freshness.stale_if_error.as_secs()), expected, "{value}");
    }
}

#[test]
fn entry_goes_through_its_states_on_the_millisecond() {
    let response = "Cache-Control: max-age=60, stale-while-revalidate=10, stale-if-error=20\nAge: 50";
    let entry = admitted(&route(), "", 200, response, &moment()).unwrap();
    let states = [9_999, 10_000, 19_999, 20_000, 29_999, 30_000].map(|ms| entry.state(Time(NOW.0 + ms)));
    assert_eq!(states, [State::Fresh, State::Stale, State::Stale, State::Fallback, State::Fallback, State::Spent]);
    assert_eq!(entry.age(NOW + seconds(5)), 55);
}

#[test]
fn jitter_only_shortens_and_a_refresh_falls_in_the_second_half() {
    cases(5000, |random| {
        let [lifetime, age] = [(); 2].map(|()| seconds(random.random::<u64>() >> random.random_range(0..64)));
        let route = Route { jitter: random.random_range(0.0..1.0), ..route() };
        let at = Moment { random: random.random(), took: seconds(random.random_range(0..30)), ..moment() };
        let freshness = Freshness::new(lifetime, age, &Directives::default(), &route, true, &at);

        let (left, allowed) = (freshness.until.since(NOW), lifetime.saturating_sub(age).min(LONGEST));
        assert!(left <= allowed && left + Duration::from_millis(1) >= allowed.mul_f64(1.0 - route.jitter));
        assert!(freshness.lead(&at) <= left / 2);
    });
}

#[test]
fn soft_purge_ends_freshness_also_for_a_request_that_read_the_clock_first() {
    let entry = admitted(&route(), "", 200, "Cache-Control: max-age=60", &moment()).unwrap();
    entry.soften(NOW + seconds(2));
    assert_eq!(entry.state(NOW + seconds(1)), State::Fallback);
}
