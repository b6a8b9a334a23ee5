//! The `repair` section of the configuration.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::value::{Bounded, Period};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub mode: Mode,
    pub end_cni: bool,
    pub restart_pod: bool,
    pub restart_runtime: bool,
    pub hand_over: HandOver,
    pub reboot_sentinel: PathBuf,
    /// Whether a node's annotation may approve one incident's plan.
    pub approvals: bool,
    /// The host is in no cluster, so steps 3 to 5 need no Lease.
    pub standalone: bool,
    /// Of the Leases and the control ConfigMap.
    pub namespace: Option<String>,
    pub protected_namespaces: Vec<String>,
    /// How long a fault without decisive evidence must block PLEG.
    pub patience: Period,
    pub cool_down: Period,
    /// After steps 3 to 5.
    pub disruptive_cool_down: Period,
    /// Steps in an hour.
    pub budget: Bounded<1, 100>,
    /// Times in a day that one step is taken for the same fault of one pod.
    pub repeat_limit: Bounded<1, 100>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            mode: Mode::Off,
            end_cni: true,
            restart_pod: false,
            restart_runtime: false,
            hand_over: HandOver::Off,
            // kured's default.
            reboot_sentinel: "/var/run/reboot-required".into(),
            approvals: false,
            standalone: false,
            namespace: None,
            protected_namespaces: vec!["kube-system".to_owned()],
            // Leaves two of PLEG's three minutes for the repair to work.
            patience: Period::seconds(60),
            // Long enough for a scan to show what the last step did.
            cool_down: Period::seconds(3),
            // A restarted pod or runtime needs minutes to settle.
            disruptive_cool_down: Period::seconds(300),
            budget: Bounded(10),
            repeat_limit: Bounded(3),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Off,
    DryRun,
    On,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HandOver {
    Off,
    Cordon,
    Taint,
    Reboot,
}
