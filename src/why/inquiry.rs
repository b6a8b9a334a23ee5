//! Answers one question: reads what bears on it, side by side, and has it decided.

use std::collections::{BTreeMap, HashSet};

use anyhow::anyhow;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, Client};

use super::answer::{Answer, Explanation, Group, Verdict};
use super::cause::runtime;
use super::facts::{Machine, Pod, Stage};
use super::survey::{Reader, Survey};
use super::target::{Kind, Target};
use super::{decide, local, read};
use crate::cluster::timed;
use crate::config::Config;

pub struct Inquiry {
    reader: Reader,
}

impl Inquiry {
    pub fn new(client: Client, config: Config) -> Self {
        Self { reader: Reader::new(client, config) }
    }

    pub async fn about(&self, target: &Target, namespace: Option<&str>) -> anyhow::Result<Answer> {
        let namespace = namespace.unwrap_or(self.reader.client.default_namespace());
        let (explanation, groups) = match target.kind {
            Kind::Pod => (self.pod(namespace, &target.name).await?, Vec::new()),
            Kind::Node => self.node(&target.name).await?,
            _ => self.workload(namespace, target).await?,
        };
        Ok(Answer { subject: target.to_string(), explanation, groups })
    }

    async fn pod(&self, namespace: &str, name: &str) -> anyhow::Result<Explanation> {
        let pod = timed(Api::<core::Pod>::namespaced(self.reader.client.clone(), namespace).get(name)).await;
        let pod =
            Pod::from(pod.map_err(|error| anyhow!("cannot read pod {namespace}/{name}: {}", read::reason(&error)))?);
        let machine = async { Some(self.reader.machine(pod.node.as_ref()?, Some(&pod)).await) };
        let ((cases, _), machine) = tokio::join!(self.reader.cases(std::slice::from_ref(&pod)), machine);
        Ok(decide::pod(&cases[0], machine.as_ref(), Timestamp::now()))
    }

    async fn node(&self, name: &str) -> anyhow::Result<(Explanation, Vec<Group>)> {
        let params = ListParams::default().fields(&format!("spec.nodeName={name}"));
        let unsettled = |pod| Some(Pod::from(pod)).filter(|pod| !pod.is_settled());
        let pods = match read::list(&Api::<core::Pod>::all(self.reader.client.clone()), params, unsettled).await {
            Err(error) if !matches!(error, kube::Error::Api(_)) => {
                return Err(anyhow!("cannot reach the API server: {}", read::reason(&error)));
            }
            pods => pods,
        };
        let mut unread = Vec::new();
        let pods = read::or_note(pods, "the node's pods", &mut unread).unwrap_or_default();
        let Survey { groups, machines, omitted, .. } = self.reader.survey(pods, vec![name.to_owned()]).await;
        Ok((decide::node(&machines[name], &groups, Timestamp::now()).with(unread).with(omitted), groups))
    }

    async fn workload(&self, namespace: &str, target: &Target) -> anyhow::Result<(Explanation, Vec<Group>)> {
        let workload = read::workload(&self.reader.client, namespace, target).await?;
        // Ready pods are examined too, last: their node may be stalled or cut off. Ended ones have been replaced.
        let matters = |pod: &&Pod| !matches!(pod.stage, Stage::Finished | Stage::Failed) || workload.failed;
        let mut pods: Vec<_> = workload.pods.iter().filter(matters).cloned().collect();
        pods.sort_by_key(Pod::is_settled);
        let Survey { groups, innocent, omitted, .. } = self.reader.survey(pods, Vec::new()).await;
        let explanation = decide::workload(&workload, &groups, innocent).with(omitted);
        Ok((explanation, if workload.complete { Vec::new() } else { groups }))
    }

    /// The stuck pods of one namespace or of all, and the troubled nodes that any of its pods run on.
    pub async fn overview(&self, namespace: Option<&str>) -> anyhow::Result<Answer> {
        let client = &self.reader.client;
        let api: Api<core::Pod> =
            namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it));
        let mut hosts = HashSet::new();
        let keep =
            |pod| Some(Pod::from(pod)).inspect(|pod| hosts.extend(pod.node.clone())).filter(|pod| !pod.is_settled());
        let (pods, listed) = tokio::join!(read::list(&api, ListParams::default(), keep), self.reader.nodes.all(client));
        let hint = if namespace.is_none() { " of all namespaces (name one with -n)" } else { "" };
        let pods = pods.map_err(|error| anyhow!("cannot list the pods{hint}: {}", read::reason(&error)))?;
        let in_view = |machine: &&Machine| namespace.is_none() || hosts.contains(&machine.name);
        let listed_here: Vec<_> = listed.iter().flat_map(BTreeMap::values).filter(in_view).collect();

        // A stall freezes the status of a node's pods, so they may all look ready. This node is always worth a look.
        let (here, now) = (self.reader.config.node_name(), Timestamp::now());
        let troubled = |it: &&&Machine| it.name == here || decide::node(it, &[], now).verdict != Verdict::Healthy;
        let troubled = listed_here.iter().filter(troubled).map(|machine| machine.name.clone()).collect();
        let Survey { groups, machines, omitted, .. } = self.reader.survey(pods, troubled).await;
        let nodes = listed_here.into_iter().map(|listed| machines.get(&listed.name).unwrap_or(listed));
        let (explanation, groups) = decide::overview(groups, nodes, Timestamp::now());
        let subject = namespace.map_or("cluster".to_owned(), |namespace| format!("namespace/{namespace}"));
        Ok(Answer { subject, explanation: explanation.with(listed.as_ref().err().cloned()).with(omitted), groups })
    }
}

/// What this node alone can say when the cluster cannot: it has no kubeconfig, or the pod was deleted by force.
pub async fn without_cluster(
    config: &Config,
    target: &Target,
    namespace: Option<&str>,
    why_not: &str,
) -> Option<Answer> {
    let node = if target.kind == Kind::Node { target.name.clone() } else { config.node_name() };
    let report = local::report(config, &node).await?.report;
    let is_asked = |pod: &String| {
        pod.split_once('/').is_some_and(|it| it.1 == target.name && namespace.is_none_or(|own| own == it.0))
    };
    let hang =
        runtime::from_report(&report, "", Timestamp::now()).hangs.into_iter().find(|hang| match target.kind {
            Kind::Pod => hang.pod.as_ref().is_some_and(is_asked),
            kind => kind == Kind::Node,
        })?;
    let explanation = hang.explanation.with([format!("This is the node's evidence alone: {why_not}")]);
    Some(Answer { subject: target.to_string(), explanation, groups: Vec::new() })
}
