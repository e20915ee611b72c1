//! One person's cookies. Every cookie of these sites is valid for the whole host.

use std::collections::BTreeMap;

use crate::support::Response;

#[derive(Default)]
pub struct CookieJar(BTreeMap<String, String>);

impl CookieJar {
    pub fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    /// Keeps the cookies that a response sets, and drops those that it empties.
    pub fn update(&mut self, response: &Response) {
        for (name, value) in set_by(response) {
            if value.trim_matches('"').is_empty() {
                self.0.remove(name);
            } else {
                self.set(name, value);
            }
        }
    }

    /// The value for a `Cookie` header, unless the jar is empty.
    pub fn header(&self) -> Option<String> {
        let pairs: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        (!pairs.is_empty()).then(|| pairs.join("; "))
    }
}

/// The name and value of each cookie that a response sets.
pub fn set_by(response: &Response) -> impl Iterator<Item = (&str, &str)> {
    response.headers.all("set-cookie").into_iter().filter_map(|line| line.split(';').next()?.split_once('='))
}
