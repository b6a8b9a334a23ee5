//! Installs plegwatch as its users do, from what `tests/node/stage` put into /opt/extra.
//!
//! Each guard waits for the agent's first complete report, and uninstalls when it is dropped. Make it before a
//! `Fault`, so that the fault is cleared first: a stalled node cannot remove a pod.

use serde_json::Value;

use crate::lab::{is_docker, put, report_until, sh, try_sh};

pub const CHART: &str = "/opt/extra/deploy/helm/plegwatch";
const MANIFEST: &str = "/run/plegwatch-manifest.yaml";
const FORGET: &str = "rm -rf /var/lib/plegwatch; /opt/extra/plegwatch uninstall --kubeconfig /root/.kube/config";

fn await_agent() {
    report_until("a complete report", |report| report["complete"] == true);
}

fn clean_up(script: &str) {
    let output = try_sh(&format!("{script}; {FORGET}"));
    assert!(output.status.success() || std::thread::panicking(), "{output:?}");
}

/// The agent in a pod, in the namespace `plegwatch`.
pub struct DaemonSet;

impl DaemonSet {
    /// From the chart with these values. It is only rendered by helm, which no longer supports the Docker stack.
    pub fn install(values: &str) -> Self {
        put("/run/plegwatch-values.yaml", values);
        let guard = Self::prepare();
        sh(&format!(
            "kubectl create namespace plegwatch --dry-run=client -o yaml >{MANIFEST}
             helm template plegwatch {CHART} -n plegwatch --no-hooks -f /run/plegwatch-values.yaml \
               --kube-version $(. /etc/lab; echo $VERSION) >>{MANIFEST}
             kubectl apply -f {MANIFEST}"
        ));
        await_agent();
        guard
    }

    pub fn from_plain_manifest() -> Self {
        let name = if is_docker() { "plegwatch-before-1.30.yaml" } else { "plegwatch.yaml" };
        let guard = Self::prepare();
        sh(&format!("cp /opt/extra/deploy/{name} {MANIFEST}; kubectl apply -f {MANIFEST}"));
        await_agent();
        guard
    }

    /// As a release of helm, named `plegwatch`.
    pub fn with_helm(values: &str) -> Self {
        put("/run/plegwatch-values.yaml", values);
        let guard = Self::prepare();
        sh(&format!(
            "kubectl create namespace plegwatch --dry-run=client -o yaml | tee {MANIFEST} | kubectl apply -f -
             helm install plegwatch {CHART} -n plegwatch -f /run/plegwatch-values.yaml"
        ));
        await_agent();
        guard
    }

    pub fn pod(&self) -> String {
        sh("kubectl -n plegwatch get pod -l app.kubernetes.io/component=agent -o 'jsonpath={.items[0].metadata.name}'")
    }

    fn prepare() -> Self {
        sh(&format!("{FORGET}; cat /opt/extra/dist/*-image-*.tar | load-image"));
        Self
    }
}

impl Drop for DaemonSet {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = try_sh("kubectl -n plegwatch get pod; timeout 10 kubectl -n plegwatch logs daemonset/plegwatch");
            println!("{}", String::from_utf8_lossy(&log.stdout));
        }
        clean_up(&format!(
            "helm uninstall plegwatch -n plegwatch --ignore-not-found
             kubectl delete -f {MANIFEST} --ignore-not-found --timeout=150s"
        ));
    }
}

/// The agent from the .deb, as the unit `plegwatch`.
pub struct Package;

impl Package {
    pub const DROP_INS: &str = "/etc/systemd/system/plegwatch.service.d";

    /// With this configuration file, and with the packaged drop-in if it turns repair on.
    pub fn install(config: &str) -> Self {
        // The node's /usr is a read-only view of the machine's. The overlay stays, as programs now run from it.
        sh("[ ! -d /run/usr ] || exit 0
            mkdir -p /run/usr/{upper,work} /var/lib/dpkg/{info,updates}
            touch /var/lib/dpkg/status
            mount -t overlay overlay -o lowerdir=/usr,upperdir=/run/usr/upper,workdir=/run/usr/work /usr");
        sh(FORGET);
        let guard = Self;
        put("/etc/plegwatch/config.yaml", config);
        sh("dpkg --unpack /opt/extra/dist/*.deb");
        if serde_yaml::from_str::<Value>(config).unwrap()["repair"]["mode"] == "on" {
            sh(&format!("install -Dm644 -t {} /usr/share/plegwatch/repair.conf", Self::DROP_INS));
        }
        sh("dpkg --force-confold --configure plegwatch; systemctl is-active plegwatch");
        await_agent();
        guard
    }

    pub fn log(&self) -> String {
        sh("journalctl -o cat -u plegwatch")
    }
}

impl Drop for Package {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.log());
        }
        clean_up(&format!("rm -rf {}; dpkg --purge plegwatch; rm -rf /etc/plegwatch", Self::DROP_INS));
    }
}
