//! Explains any number of pods and their nodes, with a bounded number of the requests that cost one for each.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, future, stream};
use jiff::Timestamp;
use kube::Client;

use super::answer::Group;
use super::decide;
use super::facts::{Case, Machine, Pod, Registration, Stage};
use super::read::{self, Nodes, Volumes};
use crate::config::Config;
use crate::text::count;

/// Each costs a few requests to an API server that may be struggling. This covers a full node.
const MOST_WITH_CLAIMS: usize = 250;
/// Each may take three seconds to stay silent. They are asked all at once, so that it takes no longer.
const MOST_KUBELETS: usize = 30;

pub struct Reader {
    pub client: Client,
    pub config: Config,
    pub nodes: Nodes,
    volumes: Volumes,
}

pub struct Survey {
    pub groups: Vec<Group>,
    pub machines: BTreeMap<String, Machine>,
    /// Whether the runtime was cleared for every pod.
    pub innocent: bool,
    /// What the limits left out, in words.
    pub omitted: Vec<String>,
}

impl Reader {
    pub fn new(client: Client, config: Config) -> Self {
        Self { client, config, nodes: Nodes::default(), volumes: Volumes::default() }
    }

    /// `nodes` are examined besides those of the pods. Earlier pods get the closer look.
    pub async fn survey(&self, pods: Vec<Pod>, nodes: Vec<String>) -> Survey {
        let ((machines, uncalled), (cases, unread)) = tokio::join!(self.machines(&pods, nodes), self.cases(&pods));
        let now = Timestamp::now();
        let explain = |case: &Case| decide::pod(case, case.pod.node.as_ref().map(|node| &machines[node]), now);
        let explained: Vec<_> = cases.iter().map(|case| (&case.pod, explain(case))).collect();
        let cleared = explained.iter().all(|(_, explanation)| explanation.runtime_at_fault == Some(false));
        let omitted = [(uncalled, "kubelet was not called on", "node"), (unread, "no claim was read for", "pod")];
        let omitted = omitted.into_iter().filter(|(number, ..)| *number > 0).map(|(number, what, noun)| {
            format!("To spare the API server, {what} {}; ask by name for more.", count(number, noun))
        });
        let innocent = cleared && !explained.is_empty();
        Survey { groups: decide::group(explained, now), machines, innocent, omitted: omitted.collect() }
    }

    pub async fn machine(&self, name: &str, witness: Option<&Pod>) -> Machine {
        self.nodes.machine(&self.client, &self.config, name, witness).await
    }

    /// Also returns how many are known by their Node alone.
    async fn machines(&self, pods: &[Pod], more: Vec<String>) -> (BTreeMap<String, Machine>, usize) {
        let mut seen = BTreeSet::new();
        let mut names: Vec<_> =
            more.iter().chain(pods.iter().flat_map(|pod| &pod.node)).filter(|it| seen.insert(*it)).collect();
        let mut rest = Vec::new();
        if names.len() > MOST_KUBELETS {
            let listed = self.nodes.all(&self.client).await;
            let glance = |name: &String| match listed.as_ref().map(|all| all.get(name)) {
                Ok(Some(machine)) => machine.clone(),
                Ok(None) => Machine { name: name.clone(), registration: Registration::Absent, ..Machine::default() },
                Err(note) => Machine { name: name.clone(), unread: vec![note.clone()], ..Machine::default() },
            };
            let (here, now) = (self.config.node_name(), Timestamp::now());
            names.sort_by_cached_key(|name| (**name != here, decide::node(&glance(name), &[], now).verdict));
            rest.extend(names.split_off(MOST_KUBELETS).into_iter().map(glance));
        }
        let witness = |name: &String| pods.iter().find(|pod| pod.node.as_ref() == Some(name));
        let close = future::join_all(names.into_iter().map(|name| self.machine(name, witness(name)))).await;
        let uncalled = rest.len();
        (close.into_iter().chain(rest).map(|machine| (machine.name.clone(), machine)).collect(), uncalled)
    }

    /// A case for each pod, and how many of them lack their claims.
    pub async fn cases(&self, pods: &[Pod]) -> (Vec<Case>, usize) {
        let mut cases: Vec<_> = pods.iter().cloned().map(Case::new).collect();
        read::fill_events(&self.client, &mut cases).await;
        let waiting = cases.iter_mut().filter(|case| case.pod.awaits_start() || case.pod.stage == Stage::Unscheduled);
        let (mut claiming, others): (Vec<_>, Vec<_>) =
            waiting.partition(|case| case.pod.volumes.iter().any(|volume| volume.claim.is_some()));
        let unread = claiming.len().saturating_sub(MOST_WITH_CLAIMS);
        claiming.truncate(MOST_WITH_CLAIMS);
        // A pod without a claim costs a request only if an error names another's disk.
        let reads = stream::iter(claiming.into_iter().chain(others));
        reads.for_each_concurrent(read::AT_ONCE, |case| self.volumes.read(&self.client, case)).await;
        (cases, unread)
    }
}
