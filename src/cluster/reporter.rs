//! Three loops: one follows the reports and never waits for the network, and two carry its decisions to the API server.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use tokio::sync::{Notify, broadcast};
use tokio::time::{sleep, timeout, timeout_at};

use super::announce::Announcer;
use super::conditions::{Conditions, HEARTBEAT};
use super::outbox::Outbox;
use super::{api, lock, timed};
use crate::agent::{Context, News};
use crate::report::problem::Problem;

/// Spreads the heartbeats of agents that started together.
const HEARTBEAT_JITTER: Duration = Duration::from_secs(60);
/// The least time between two writes of the conditions, so that changes in quick succession share one.
const WRITE_GAP: Duration = Duration::from_secs(1);
/// News is at most this late after an outage, and 5,000 agents send a recovering API server under 500 requests a second.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Keeps the node's conditions and delivers events, for as long as the agent runs.
pub fn report(context: Context) -> impl Future<Output = ()> {
    // Not inside the future: news that is sent before its first poll must arrive too.
    let news = context.news.subscribe();
    async move {
        let Some(client) = context.cluster.clone() else { return };
        let now = Instant::now();
        let reporter = Reporter {
            conditions: Mutex::new(Conditions::new(&context.config.cluster, now)),
            outbox: Mutex::new(Outbox::new(fastrand::u64(..), now)),
            conditions_changed: Notify::new(),
            posted: Notify::new(),
            client,
            context,
        };
        tokio::select! {
            biased;
            () = reporter.follow(news) => {}
            () = reporter.keep_conditions() => {}
            () = reporter.deliver_events() => {}
        }
    }
}

/// For a command, which has no time to retry: delivers as much of the news as one burst allows.
pub async fn deliver_now(client: &Client, node: &str, news: impl IntoIterator<Item = &News>) -> kube::Result<()> {
    let mut outbox = Outbox::new(fastrand::u64(..), Instant::now());
    news.into_iter().for_each(|news| outbox.post(news, true, Instant::now()));
    while let Ok(letter) = outbox.next(Instant::now()) {
        api::send_event(client, node, &letter).await?;
        outbox.delivered(&letter, Instant::now());
    }
    Ok(())
}

struct Reporter {
    context: Context,
    client: Client,
    conditions: Mutex<Conditions>,
    conditions_changed: Notify,
    outbox: Mutex<Outbox>,
    posted: Notify,
}

impl Reporter {
    async fn follow(&self, mut news: broadcast::Receiver<News>) {
        let (mut reports, mut announcer) = (self.context.reports.clone(), Announcer::default());
        reports.mark_changed();
        loop {
            tokio::select! {
                // A finding is told before the repair that it led to.
                biased;
                changed = reports.changed() => {
                    let Ok(()) = changed else { return };
                    let (report, now) = (reports.borrow_and_update().clone(), Instant::now());
                    if lock(&self.conditions).observe(&report, now) {
                        self.conditions_changed.notify_one();
                    }
                    for news in announcer.observe(&report, now) {
                        self.post(&news, news.reason == Problem::Stalled.name());
                    }
                }
                received = news.recv() => match received {
                    Ok(news) => self.post(&news, true),
                    Err(error) => tracing::warn!("events were lost: {error}"),
                },
            }
        }
    }

    fn post(&self, news: &News, urgent: bool) {
        if self.context.config.cluster.events {
            lock(&self.outbox).post(news, urgent, Instant::now());
            self.posted.notify_one();
        }
    }

    async fn keep_conditions(&self) {
        let mut retry = Retry::new("the node's conditions");
        loop {
            if let Err(error) = self.write_conditions().await {
                retry.failed(error).await;
                continue;
            }
            retry.succeeded();
            sleep(WRITE_GAP).await;
            let heartbeat = HEARTBEAT + HEARTBEAT_JITTER.mul_f64(fastrand::f64());
            let _ = timeout(heartbeat, self.conditions_changed.notified()).await;
        }
    }

    /// Reads before each write: the Node may be new, or another writer may have taken one of the types.
    async fn write_conditions(&self) -> kube::Result<()> {
        let (nodes, name) = (Api::<Node>::all(self.client.clone()), &self.context.node_name);
        let node = timed(nodes.get(name)).await?;
        let change = {
            let (mut conditions, on_node) = (lock(&self.conditions), api::conditions(&node));
            for taken in conditions.taken(on_node) {
                tracing::warn!("another program writes the condition {taken}; set another type in cluster.conditions");
            }
            conditions.inherit(on_node);
            // What was inherited may be over by now, and must not get a fresh heartbeat.
            conditions.observe(&self.context.reports.borrow(), Instant::now());
            conditions.change(on_node, Timestamp::now())
        };
        match change {
            Some(change) => api::change_conditions(&nodes, name, change).await,
            None => Ok(()),
        }
    }

    async fn deliver_events(&self) {
        let mut retry = Retry::new("events");
        loop {
            let next = lock(&self.outbox).next(Instant::now());
            match next {
                Err(None) => self.posted.notified().await,
                Err(Some(later)) => drop(timeout_at(later.into(), self.posted.notified()).await),
                Ok(letter) => match api::send_event(&self.client, &self.context.node_name, &letter).await {
                    Ok(()) => {
                        retry.succeeded();
                        lock(&self.outbox).delivered(&letter, Instant::now());
                    }
                    Err(error) if api::is_refusal(&error) => {
                        tracing::warn!("the event {} was refused: {}", letter.subject.reason, api::describe(error));
                        lock(&self.outbox).refused(&letter, Instant::now());
                    }
                    Err(error) => retry.failed(error).await,
                },
            }
        }
    }
}

/// Waits longer after each failure, and logs an outage once and not at every try.
struct Retry {
    what: &'static str,
    delay: Duration,
    logged: Option<String>,
}

impl Retry {
    fn new(what: &'static str) -> Self {
        Self { what, delay: WRITE_GAP, logged: None }
    }

    async fn failed(&mut self, error: kube::Error) {
        let cause = api::describe(error);
        if self.logged.as_ref() != Some(&cause) {
            tracing::warn!("cannot write {}, and will keep trying: {cause}", self.what);
            self.logged = Some(cause);
        }
        sleep(self.delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        self.delay = (self.delay * 2).min(LONGEST_RETRY);
    }

    fn succeeded(&mut self) {
        if self.logged.take().is_some() {
            tracing::info!("writing {} again", self.what);
        }
        self.delay = WRITE_GAP;
    }
}
