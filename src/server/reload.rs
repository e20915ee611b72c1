//! Reloads the config on SIGHUP, and when the file's text changes.
//!
//! The file is polled and its text is compared. This notices every kind of change, such as the swap of symlinks with
//! which Kubernetes updates a ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::blocking;
use crate::config::{Config, ConfigError, Source};
use crate::events::{self, Kind};
use crate::fill::{Cache, LiveConfig};
use crate::metrics::METRICS;

const POLL: Duration = Duration::from_millis(500);

/// `text` is what the running config was parsed from. The future runs until it is dropped.
pub fn follow(cache: Arc<Cache>, source: Source, text: String) -> std::io::Result<impl Future<Output = ()>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(async move {
        // A pipe would be empty when it is read again. Together with the flags, an empty file could pass as a valid
        // config.
        if let Some(path) = source.config.as_ref().filter(|path| path.metadata().is_ok_and(|file| !file.is_file())) {
            while hangups.recv().await.is_some() {
                tracing::warn!("{} cannot be read again, so a change needs a restart", path.display());
            }
        }
        let (mut tried, mut previous) = (Ok(text.clone()), Ok(text));
        loop {
            let asked = timeout(POLL, hangups.recv()).await.is_ok();
            let reader = source.clone();
            let Ok(current) = blocking::spawn(move || reader.read()).await else { return };
            // A half-written file may be valid and mean something else, so a change counts only when two reads in a row
            // agree.
            if asked || (current != tried && current == previous) {
                reload(&cache, &source, &current);
                tried = current.clone();
            }
            previous = current;
        }
    })
}

fn reload(cache: &Cache, source: &Source, text: &Result<String, ConfigError>) {
    let running = cache.live.load_full();
    let build = || -> anyhow::Result<_> {
        let mut config = source.parse(&text.clone()?)?;
        let kept = keep_fixed(&mut config, &running.config);
        Ok((LiveConfig::new(config, Some(&running))?, kept))
    };
    let built = build();
    METRICS.config_ok.set(built.is_ok().into());
    let result = if built.is_ok() { "ok" } else { "error" };
    let detail = match built {
        Ok((live, kept)) => {
            cache.live.store(live.into());
            // Without a reset, the gauges of a removed route would keep their last value for ever.
            METRICS.breaker_open.reset();
            METRICS.unique_headers.reset();
            if kept.is_empty() {
                tracing::info!("reloaded the config");
                "reloaded".into()
            } else {
                let detail = format!("reloaded, but a change to {} needs a restart", kept.join(", "));
                tracing::warn!("{detail}");
                detail
            }
        }
        Err(error) => {
            let detail = format!("the previous config keeps running: {error:#}");
            tracing::error!("{detail}");
            detail
        }
    };
    METRICS.reloads.with_label_values(&[result]).inc();
    events::record(Kind::Reload, "config".into(), detail);
}

/// Puts back the settings that a running node cannot change, and names those that differed.
fn keep_fixed(config: &mut Config, running: &Config) -> Vec<&'static str> {
    fn keep<T: PartialEq + Clone>(key: &'static str, new: &mut T, running: &T) -> Option<&'static str> {
        (std::mem::replace(new, running.clone()) != *running).then_some(key)
    }
    let kept = [
        keep("listen", &mut config.listen, &running.listen),
        keep("admin.listen", &mut config.admin.listen, &running.admin.listen),
        keep("redis", &mut config.redis, &running.redis),
        keep("memory.max_size", &mut config.max_memory, &running.max_memory),
    ];
    kept.into_iter().flatten().collect()
}
