//! The Lua scripts, which are compiled into the binary from `src/fleet/lua`.

use std::sync::OnceLock;

pub struct Script {
    source: &'static str,
    sha: OnceLock<String>,
}

impl Script {
    pub const fn new(source: &'static str) -> Script {
        Script { source, sha: OnceLock::new() }
    }

    pub(super) fn source(&self) -> &'static str {
        self.source
    }

    /// The hash by which `EVALSHA` names the script.
    pub(super) fn sha(&self) -> &str {
        self.sha.get_or_init(|| fred::util::sha1_hash(self.source))
    }
}

/// Joins `lua/prelude.lua` and the named files into a script.
/// With `when_full` it also runs on a server that is out of memory.
macro_rules! script {
    (when_full $($file:literal),+) => { script!(@ "#!lua flags=allow-oom\n", $($file),+) };
    ($($file:literal),+) => { script!(@ "", $($file),+) };
    (@ $flags:literal, $($file:literal),+) => {
        $crate::fleet::redis::Script::new(concat!(
            $flags,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fleet/lua/prelude.lua")),
            $(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fleet/lua/", $file, ".lua"))),+
        ))
    };
}
pub(crate) use script;
