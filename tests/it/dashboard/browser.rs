//! Headless Chromium, driven through its DevTools pipe: JSON messages that each end in a NUL.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PATIENCE, Process, eventually};

const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    commands: File,
    messages: Receiver<Value>,
    sent: u64,
    session: Option<Value>,
    /// Uncaught exceptions, and what the page's security policy blocked.
    faults: Vec<Value>,
    _process: Process,
    _dir: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Browser {
        let dir = TempDir::new().unwrap();
        let (input, output) = (dir.path().join("in"), dir.path().join("out"));
        assert!(Command::new("mkfifo").args([&input, &output]).status().unwrap().success());
        let mut command = Command::new("sh");
        command.current_dir(&dir).env("TMPDIR", dir.path()).args(["-c", r#"exec chromium "$@" 3<in 4>out"#, "sh"]);
        command.args(FLAGS).arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
        // Chromium refuses to start its sandbox as root.
        if Command::new("id").arg("-u").output().unwrap().stdout == b"0\n" {
            command.arg("--no-sandbox");
        }
        let process = Process::spawn(command.arg("about:blank"));
        let commands = File::options().write(true).open(input).unwrap();
        let output = BufReader::new(File::open(output).unwrap());
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            let mut parsed = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser =
            Browser { commands, messages, sent: 0, session: None, faults: Vec::new(), _process: process, _dir: dir };
        let tab = browser.new_tab();
        let attached = browser.send("Target.attachToTarget", json!({"targetId": tab, "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        browser.send("Runtime.enable", json!({}));
        browser.send("Log.enable", json!({}));
        browser.send("Page.navigate", json!({"url": url}));
        browser
    }

    #[track_caller]
    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut command = json!({"id": self.sent, "method": method, "params": params});
        if let Some(session) = self.session.as_ref().filter(|_| !method.starts_with("Target.")) {
            command["sessionId"] = session.clone();
        }
        self.commands.write_all(format!("{command}\0").as_bytes()).expect("chromium has exited");
        loop {
            // A browser is slow to start on a busy machine.
            let message = self.messages.recv_timeout(3 * PATIENCE).expect("chromium does not answer");
            if message["id"] == self.sent {
                assert!(message["error"].is_null(), "{command}: {message}");
                return message["result"].clone();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["source"] == "security" {
                self.faults.push(message);
            }
        }
    }

    /// Opens a blank tab in front of the others.
    pub fn new_tab(&mut self) -> Value {
        self.send("Target.createTarget", json!({"url": "about:blank"}))["targetId"].clone()
    }

    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let answer = self.send("Runtime.evaluate", json!({"expression": script, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{script}: {answer}");
        answer["result"]["value"].clone()
    }

    /// What a user can read in an element; empty if it is missing or hidden.
    pub fn text(&mut self, selector: &str) -> String {
        let script = format!("(node => node?.checkVisibility() ? node.innerText : '')({})", find(selector));
        self.eval(&script).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_text(&mut self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text}"), || self.text(selector).contains(text));
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let node = find(selector);
        assert_eq!(self.eval(&format!("{node}.checkVisibility()")), true, "{selector} is hidden");
        self.eval(&format!("{node}.click()"));
    }

    /// Types over a field's text.
    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.eval(&format!("{0}.focus(); {0}.select()", find(selector)));
        self.send("Input.insertText", json!({"text": text}));
    }

    #[track_caller]
    pub fn assert_no_faults(&mut self) {
        self.eval("0");
        assert!(self.faults.is_empty(), "{:#?}", self.faults);
    }
}

fn find(selector: &str) -> String {
    format!("document.querySelector({})", json!(selector))
}
