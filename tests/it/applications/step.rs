//! One request of a script.
//!
//! A step says what the application answers: a status, and a text in the body or the compared headers. The direct
//! run checks that, which shows that the script does what it means to. The run through the proxy must then get the
//! same whole answer as the direct run.

use std::net::SocketAddr;
use std::panic::Location;

use super::answer::Answer;
use super::browser::Browser;
use crate::support::{Headers, Request, eventually_some};

#[must_use]
pub struct Step<'a> {
    browser: &'a Browser<'a>,
    method: &'static str,
    target: String,
    headers: Headers,
    body: Option<String>,
}

impl<'a> Step<'a> {
    pub fn new(browser: &'a Browser<'a>, method: &'static str, target: &str) -> Self {
        Self { browser, method, target: target.to_owned(), headers: Headers::default(), body: None }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.add(name, value);
        self
    }

    pub fn body(self, content_type: &str, body: &str) -> Self {
        Self { body: Some(body.to_owned()), ..self.header("Content-Type", content_type) }
    }

    /// Sends the request once, to the node whose turn it is. If it may have been a write, this returns only when
    /// both nodes know of it.
    #[track_caller]
    pub fn gets(&self, status: u16, text: &str) -> Answer {
        let site = self.browser.site;
        let Some(proxy) = &site.proxy else { return self.record(status, text) };
        let answer = self.send(proxy.next_addr());
        proxy.check(&self.describe(), &site.next_recorded(), &answer);
        if self.method == "POST" {
            proxy.await_purges();
        }
        answer
    }

    /// Sends the request to each node in turn, so that the second could be given what the first has stored.
    #[track_caller]
    pub fn gets_twice(&self, status: u16, text: &str) -> Answer {
        self.gets(status, text);
        self.gets(status, text)
    }

    /// Repeats the request on each node until it is a hit, since a fill may follow in the background. The status is
    /// 200, and every answer on the way is compared too.
    #[track_caller]
    pub fn gets_hit(&self, text: &str) -> Answer {
        let site = self.browser.site;
        let Some(proxy) = &site.proxy else { return self.record(200, text) };
        let (step, direct) = (self.describe(), site.next_recorded());
        let [_, last] = proxy.nodes.each_ref().map(|node| {
            eventually_some(&format!("this is a hit: {step}"), || {
                let answer = self.send(node.addr());
                proxy.check(&step, &direct, &answer);
                answer.response.is_hit().then_some(answer)
            })
        });
        last
    }

    #[track_caller]
    fn record(&self, status: u16, text: &str) -> Answer {
        let site = self.browser.site;
        let answer = self.send(site.application.addr());
        let compared = answer.compared();
        let is_as_scripted = answer.response.status == status && compared.contains(text);
        assert!(is_as_scripted, "without the proxy, {} lacks {status} or {text:?}:\n{compared}", self.describe());
        site.record(&answer);
        answer
    }

    fn send(&self, addr: SocketAddr) -> Answer {
        let mut request = Request::new(addr, self.method, &self.target)
            .headers(self.browser.headers().0)
            .headers(self.headers.0.clone());
        if let Some(body) = &self.body {
            request = request.body(body.as_str());
        }
        let response = request.send();
        self.browser.cookies.borrow_mut().update(&response);
        Answer::new(response)
    }

    /// Names the line of the script, the person and the request.
    #[track_caller]
    fn describe(&self) -> String {
        format!("{}: {}, {} {}", Location::caller(), self.browser.name, self.method, self.target)
    }
}
