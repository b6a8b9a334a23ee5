//! Restarts the runtime's systemd unit, and first finds out whether the workloads and kubelet would survive that.

use std::time::Duration;

use anyhow::{Context, ensure};
use zbus::Connection;
use zbus::{OwnedObjectPath, OwnedVariant};

use super::action::Target;
use super::off_loop;
use crate::detect::Assessment;
use crate::host::proc::Proc;
use crate::host::{cgroup, dockerd};
use crate::runtime::{Docker, Runtime};

const SYSTEMD: &str = "org.freedesktop.systemd1";
/// systemd and dockerd answer in milliseconds, if at all.
const PATIENCE: Duration = Duration::from_secs(3);
/// The relations along which a restart spreads to other units. systemd before 249 lacks the last.
const SPREADS_TO: [&str; 4] = ["RequiredBy", "BoundBy", "ConsistsOf", "PropagatesStopTo"];

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub unit: String,
    pub is_main_process: bool,
    pub kill_mode: String,
    /// Every unit that would restart with it, itself included.
    pub restarted: Vec<String>,
    /// The units of kubelet and of the other daemons.
    pub to_spare: Vec<String>,
    /// Only for dockerd.
    pub live_restore: Option<LiveRestore>,
}

#[derive(Clone, Copy, Debug)]
pub enum LiveRestore {
    On,
    /// dockerd's file has changed since it was read.
    OnUntilRestart,
    Off,
    Untold,
}

impl Facts {
    pub fn objection(&self) -> Option<String> {
        let unit = &self.unit;
        if let Some(spared) = self.restarted.iter().find(|unit| self.to_spare.contains(unit)) {
            return Some(format!("restarting {unit} would restart {spared}, which holds kubelet or another daemon"));
        }
        match self.live_restore {
            Some(LiveRestore::Untold) => {
                Some("dockerd does not say whether live-restore is on; without it a restart kills every pod".to_owned())
            }
            Some(LiveRestore::OnUntilRestart) => Some(
                "dockerd's configuration file is broken or no longer sets live-restore, so pods would not survive a restart".to_owned(),
            ),
            Some(LiveRestore::Off) => Some("Docker's live-restore is off, so a restart would kill every pod".to_owned()),
            _ if !self.is_main_process => Some(format!("the daemon is not the main process of {unit}")),
            _ if self.kill_mode != "process" => {
                Some(format!("{unit} does not have KillMode=process, so its shims would be killed"))
            }
            _ => None,
        }
    }
}

pub struct Unit {
    bus: Connection,
    facts: Facts,
}

impl Unit {
    /// The daemon's unit, if it is safe to restart now.
    pub async fn restartable(daemon: &Target, assessment: &Assessment) -> anyhow::Result<Self> {
        let runtime = assessment.runtime.as_ref().context("no runtime is in sight")?;
        let unit = Self::of(daemon, runtime, assessment.kubelet).await?;
        unit.facts.objection().map_or(Ok(unit), |objection| Err(anyhow::Error::msg(objection)))
    }

    async fn of(daemon: &Target, runtime: &Runtime, kubelet: Option<i32>) -> anyhow::Result<Self> {
        let pid = daemon.pid;
        let others: Vec<i32> =
            runtime.sockets().filter_map(|socket| socket.daemon).filter(|other| *other != pid).chain(kubelet).collect();
        let (unit, mut to_spare, bus) = off_loop(move || {
            let proc = Proc::new("/proc");
            let unit_of = |pid: &i32| {
                let cgroups = proc.lockless(*pid, "cgroup")?;
                let path = cgroup::membership(&cgroups, "name=systemd")?.1;
                path.split('/').rfind(|part| part.ends_with(".service")).map(str::to_owned)
            };
            let bus = proc.resolve(&proc.host_root(), "/run/dbus/system_bus_socket");
            Ok((
                unit_of(&pid).context("the daemon is in no systemd service")?,
                others.iter().filter_map(unit_of).collect::<Vec<_>>(),
                bus,
            ))
        })
        .await?;
        // Kubelet may be between two starts.
        to_spare.push("kubelet.service".to_owned());
        let mut live_restore = None;
        if let Some(engine) = runtime.engine.as_ref().filter(|engine| engine.daemon == Some(pid)) {
            let answer = tokio::time::timeout(PATIENCE, Docker::new(&engine.path).has_live_restore()).await;
            live_restore = Some(match answer {
                Ok(Ok(true)) => {
                    let lasts =
                        off_loop(move || Ok(dockerd::would_keep_live_restore(&Proc::new("/proc"), pid))).await?;
                    if lasts { LiveRestore::On } else { LiveRestore::OnUntilRestart }
                }
                Ok(Ok(false)) => LiveRestore::Off,
                _ => LiveRestore::Untold,
            });
        }
        let read = async {
            let bus = zbus::connection::Builder::address(format!("unix:path={}", bus.display()).as_str())
                .build()
                .await
                .context("systemd's bus cannot be reached")?;
            let mut this =
                Self { bus, facts: Facts { unit: unit.clone(), to_spare, live_restore, ..Facts::default() } };
            this.facts.is_main_process =
                u32::try_from(this.property(&unit, "Service", "MainPID").await?)? == pid.cast_unsigned();
            this.facts.kill_mode = this.property(&unit, "Service", "KillMode").await?.try_into()?;
            this.facts.restarted = this.spread(unit).await?;
            Ok(this)
        };
        tokio::time::timeout(PATIENCE, read).await.context("systemd does not answer")?
    }

    async fn spread(&self, unit: String) -> anyhow::Result<Vec<String>> {
        let (mut units, mut next) = (vec![unit], 0);
        while let Some(unit) = units.get(next).cloned() {
            for relation in SPREADS_TO {
                let related = self.property(&unit, "Unit", relation).await;
                ensure!(
                    related.is_ok() || relation == "PropagatesStopTo",
                    "systemd does not say what depends on {unit}"
                );
                let mut related: Vec<String> = related.map_or(Ok(Vec::new()), TryInto::try_into)?;
                related.retain(|other| !units.contains(other));
                units.extend(related);
            }
            next += 1;
        }
        Ok(units)
    }

    async fn property(&self, unit: &str, interface: &str, name: &str) -> anyhow::Result<OwnedVariant> {
        let path: OwnedObjectPath = self.manager("LoadUnit", &unit).await?.body().deserialize()?;
        let arguments = (format!("{SYSTEMD}.{interface}"), name);
        let reply = self
            .bus
            .call_method(Some(SYSTEMD), path, Some("org.freedesktop.DBus.Properties"), "Get", &arguments)
            .await?;
        Ok(reply.body().deserialize()?)
    }

    async fn manager(
        &self,
        method: &str,
        arguments: &(impl serde::Serialize + zbus::DynamicType),
    ) -> anyhow::Result<zbus::Message> {
        let interface = Some("org.freedesktop.systemd1.Manager");
        Ok(self.bus.call_method(Some(SYSTEMD), "/org/freedesktop/systemd1", interface, method, arguments).await?)
    }

    /// Queues the restart. `fail` refuses to displace a job that someone else has queued.
    pub async fn restart(&self) -> anyhow::Result<()> {
        let arguments = (self.facts.unit.as_str(), "fail");
        tokio::time::timeout(PATIENCE, self.manager("TryRestartUnit", &arguments))
            .await
            .context("systemd does not answer")?
            .map(drop)
    }
}
