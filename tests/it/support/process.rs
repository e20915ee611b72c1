//! A child process that cannot outlive its test.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

pub use nix::sys::signal::Signal;
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use super::{eventually, eventually_some};

/// Killed on drop together with its own children. Its output is printed if the test fails.
pub struct Process {
    name: String,
    child: Child,
    watchdog: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let output = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(output.as_file().try_clone().unwrap())
            .stderr(output.as_file().try_clone().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {name} (tests/run installs it): {error}"));
        // No destructor runs when the test binary is interrupted, but this pipe still closes.
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read _; kill -s KILL -- -{}", child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { name, child, watchdog, output }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap()).into_owned()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn await_listening(&mut self, addr: SocketAddr) {
        eventually(&format!("{} listens on {addr}", self.name), || {
            assert!(self.is_running(), "{} exited at start", self.name);
            TcpStream::connect(addr).is_ok()
        });
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually_some("the process exits", || self.child.try_wait().unwrap())
    }

    /// `kill -9`, and waits until it is gone.
    pub fn kill(&mut self) {
        if self.is_running() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }

    /// Resident memory in bytes.
    pub fn resident(&self) -> u64 {
        let pid = self.pid().to_string();
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &pid]).output().unwrap();
        String::from_utf8_lossy(&ps.stdout).trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        if std::thread::panicking() {
            eprintln!("--- {} ({}) ---\n{}", self.name, self.pid(), self.output());
        }
    }
}
