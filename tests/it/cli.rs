//! The command line, as a user or a script sees it.

mod admin;
mod demo;
mod schema;

use std::process::Command;

use crate::support::herdgate;

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// Its standard output.
    #[track_caller]
    fn succeeds(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    fn fails(self, code: i32, cause: &str) -> Ran {
        assert!(self.code == code && self.err.contains(cause), "expected {code} and `{cause}`: {self:?}");
        self
    }
}

fn run(args: &[&str]) -> Ran {
    Ran::of(herdgate().args(args))
}

#[test]
fn help_has_examples_and_hides_secrets() {
    for command in [&[][..], &["purge"], &["refresh"], &["entries"], &["top"], &["explain"]] {
        let help = Ran::of(herdgate().args(command).arg("--help").env("HERDGATE_TOKEN", "sesame")).succeeds();
        assert!(help.contains("Examples:") && help.contains("HERDGATE_TOKEN") && !help.contains("sesame"), "{help}");
    }
    assert_eq!(run(&["--version"]).succeeds(), format!("herdgate {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn bash_completes_a_command_and_its_flags() {
    let complete = |words: &str| {
        let ask = format!(
            r#"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _herdgate herdgate "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Ran::of(Command::new("bash").arg("-c").arg(run(&["completions", "bash"]).succeeds() + &ask)).succeeds()
    };
    assert_eq!(complete("herdgate pur"), "purge\n");
    assert_eq!(complete("herdgate purge --dry"), "--dry-run\n");
    run(&["completions", "cmd"]).fails(2, "zsh");
}

#[test]
fn a_closed_pipe_is_no_error() {
    for args in [&["schema"][..], &["completions", "zsh"], &["check", "--origin", "unix:origin.sock"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let ran = Ran::of(herdgate().args(args).stdout(closed));
        assert_eq!((ran.code, &*ran.err), (0, ""), "{args:?}");
    }
}
