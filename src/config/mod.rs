//! The configuration file. Every key has a default; an unknown key or a bad value is an error with its line.

pub mod value;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use value::{Bounded, Period};

use crate::{cluster, fleet, incidents, repair, store};

/// Read when no other file is named, if it exists.
pub const DEFAULT_PATH: &str = "/etc/plegwatch/config.yaml";
/// A thousand times a full configuration.
const SIZE_LIMIT: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub endpoint: Option<String>,
    pub node_name: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub listen: SocketAddr,
    /// A second address, which serves /metrics and /healthz alone.
    pub metrics_listen: Option<SocketAddr>,
    pub log: Log,
    pub detection: Detection,
    /// Files of further advisories.
    pub advisories: Vec<PathBuf>,
    pub incidents: incidents::Settings,
    pub cluster: cluster::Settings,
    pub fleet: fleet::Settings,
    pub repair: repair::Settings,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            endpoint: None,
            node_name: None,
            kubeconfig: None,
            state_dir: "/var/lib/plegwatch".into(),
            listen: ([127, 0, 0, 1], 20280).into(),
            metrics_listen: None,
            log: Log::default(),
            detection: Detection::default(),
            advisories: Vec::new(),
            incidents: incidents::Settings::default(),
            cluster: cluster::Settings::default(),
            fleet: fleet::Settings::default(),
            repair: repair::Settings::default(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = store::read_text(path, SIZE_LIMIT).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let config: Self = store::parse_yaml(text)?;
        let Detection { suspect_after, hung_after, .. } = config.detection;
        anyhow::ensure!(
            suspect_after.get() < hung_after.get(),
            "detection: suspect_after must be shorter than hung_after"
        );
        Ok(config)
    }

    /// The configured name, or the host's name in lower case, which is kubelet's default.
    pub fn node_name(&self) -> String {
        self.node_name.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detection {
    pub scan_interval: Period,
    pub list_interval: Period,
    pub sweep_interval: Period,
    pub suspect_after: Period,
    pub hung_after: Period,
    pub cni_hung_after: Period,
    pub down_after: Period,
    pub concurrency: Bounded<1, 64>,
}

impl Default for Detection {
    fn default() -> Self {
        Self {
            // One scan, then two seconds for a call to turn suspect, keeps a decisive finding under five seconds.
            scan_interval: Period::seconds(2),
            // A scan that sees a process come or go lists at once, so this only bounds hangs that leave no trace.
            list_interval: Period::seconds(20),
            sweep_interval: Period::seconds(60),
            // containerd's own limit for a shim's state.
            suspect_after: Period::seconds(2),
            // A healthy teardown may hold a shim's lock for ten seconds.
            hung_after: Period::seconds(15),
            // Plugins wait on cloud APIs for addresses, often for half a minute.
            cni_hung_after: Period::seconds(60),
            // Kubelet's own limit for a runtime that does not answer.
            down_after: Period::seconds(30),
            concurrency: Bounded(16),
        }
    }
}
