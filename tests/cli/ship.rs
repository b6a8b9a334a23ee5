//! Delivery to Kubernetes, `uninstall` and `generate`, against a small stand-in for the API server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::{Json, Router};
use plegwatch::agent::{Context, News};
use plegwatch::report::{ContainerRef, Finding, PodRef, Report, Status};
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

#[derive(Default)]
struct Cluster {
    is_down: bool,
    /// The only token that is accepted, if any is asked for.
    token: Option<&'static str>,
    requests: usize,
    /// The conditions of each node. The node `locked` takes no writes.
    nodes: BTreeMap<String, Vec<Value>>,
    events: Vec<Value>,
}

type Shared = Arc<Mutex<Cluster>>;

async fn answer(
    State(cluster): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let failure =
        |code: StatusCode| (code, Json(json!({"kind": "Status", "code": code.as_u16(), "message": code.to_string()})));
    let node =
        |name: &str, conditions: &[Value]| json!({"metadata": {"name": name}, "status": {"conditions": conditions}});
    let mut cluster = cluster.lock().unwrap();
    cluster.requests += 1;
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let path: Vec<_> = uri.path().split('/').skip(3).collect();
    let reply = match (method.as_str(), &path[..]) {
        _ if cluster.is_down => return failure(StatusCode::SERVICE_UNAVAILABLE),
        _ if cluster.token.is_some_and(|token| headers["authorization"] != format!("Bearer {token}")) => {
            return failure(StatusCode::UNAUTHORIZED);
        }
        ("PATCH", ["nodes", "locked", _]) | ("POST", ["namespaces", "terminating", _]) => {
            return failure(StatusCode::FORBIDDEN);
        }
        // One node a page.
        ("GET", ["nodes"]) => {
            let after = uri.query().unwrap().split('&').find_map(|pair| pair.strip_prefix("continue=")).unwrap_or("");
            match cluster.nodes.iter().find(|(name, _)| name.as_str() > after) {
                Some((name, conditions)) => json!({"metadata": {"continue": name}, "items": [node(name, conditions)]}),
                None => json!({"metadata": {}, "items": []}),
            }
        }
        ("GET", ["nodes", name]) if cluster.nodes.contains_key(*name) => node(name, &cluster.nodes[*name]),
        ("PATCH", ["nodes", name, "status"]) if headers["content-type"] == "application/strategic-merge-patch+json" => {
            let (conditions, patch) =
                (cluster.nodes.get_mut(*name).unwrap(), body["status"]["conditions"].as_array().unwrap());
            conditions.retain(|old| patch.iter().all(|new| new["type"] != old["type"]));
            conditions.extend(patch.iter().filter(|new| new["$patch"] != "delete").cloned());
            node(name, conditions)
        }
        ("POST", ["namespaces", _, "events"]) => {
            cluster.events.push(body.clone());
            body
        }
        _ => return failure(StatusCode::NOT_FOUND),
    };
    (StatusCode::OK, Json(reply))
}

struct Server {
    cluster: Shared,
    kubeconfig: PathBuf,
    _directory: tempfile::TempDir,
}

impl Server {
    async fn start(nodes: &[&str], conditions: Value) -> Self {
        let nodes = nodes.iter().map(|name| (name.to_string(), conditions.as_array().unwrap().clone())).collect();
        let cluster = Arc::new(Mutex::new(Cluster { nodes, ..Default::default() }));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let directory = tempfile::tempdir().unwrap();
        let kubeconfig = directory.path().join("kubeconfig");
        let server = format!("http://{}", listener.local_addr().unwrap());
        let content = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server}}]});
        std::fs::write(&kubeconfig, content.to_string()).unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(cluster.clone())).into_future());
        Self { cluster, kubeconfig, _directory: directory }
    }

    fn set_user(&self, user: Value) {
        let mut content: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        content["contexts"][0]["context"]["user"] = "a".into();
        content["users"] = json!([{"name": "a", "user": user}]);
        std::fs::write(&self.kubeconfig, content.to_string()).unwrap();
    }

    /// Starts the reporting of an agent on the node `a`.
    async fn report(&self, first: Report) -> (watch::Sender<Arc<Report>>, broadcast::Sender<News>) {
        let ((sender, reports), news) = (watch::channel(Arc::new(first)), broadcast::Sender::new(16));
        let cluster = plegwatch::cluster::agent_client(Some(&self.kubeconfig)).await.unwrap();
        let (config, metrics) = Default::default();
        let context = Context { config, node_name: "a".into(), reports, cluster, news: news.clone(), metrics };
        tokio::spawn(plegwatch::cluster::report(context));
        (sender, news)
    }

    async fn until(&self, holds: impl Fn(&Cluster) -> bool) {
        let wait = async {
            while !holds(&self.cluster.lock().unwrap()) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
    }

    fn types(&self, node: &str) -> Vec<Value> {
        self.cluster.lock().unwrap().nodes[node].iter().map(|condition| condition["type"].clone()).collect()
    }

    async fn uninstall(&self, arguments: &[&str]) -> (Option<i32>, String) {
        plegwatch(&[&["uninstall", "--kubeconfig", self.kubeconfig.to_str().unwrap()], arguments].concat()).await
    }
}

async fn plegwatch(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_plegwatch"));
    let output = command.env_clear().args(["--config", "/dev/null"]).args(arguments).output().await.unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn healthy() -> Report {
    Report { status: Status::Healthy, complete: true, time: jiff::Timestamp::now(), ..Default::default() }
}

fn stalled(namespace: &str) -> Report {
    let pod = Some(PodRef { namespace: namespace.into(), name: "db-2".into(), uid: "u".into() });
    let finding = Finding { blocks_pleg: true, pod, container: Some(ContainerRef::default()), ..Default::default() };
    Report { status: Status::Stalled, findings: vec![finding], ..healthy() }
}

fn told(cluster: &Cluster) -> Vec<String> {
    let line = |event: &Value| format!("{} {}", event["involvedObject"]["kind"], event["reason"]).replace('"', "");
    cluster.events.iter().map(line).collect()
}

#[tokio::test]
async fn a_stall_that_came_and_went_during_an_outage_is_told_afterwards_in_order() {
    let server = Server::start(&["a"], json!([])).await;
    server.cluster.lock().unwrap().is_down = true;
    let (reports, _news) = server.report(stalled("shop")).await;
    server.until(|cluster| cluster.requests >= 2).await;
    reports.send(Arc::new(healthy())).unwrap();
    server.until(|cluster| cluster.requests >= 4).await;
    server.cluster.lock().unwrap().is_down = false;

    server.until(|cluster| cluster.events.len() == 4 && cluster.nodes["a"].len() == 3).await;
    let told = told(&server.cluster.lock().unwrap());
    assert_eq!(told, ["Node PLEGStalled", "Pod PLEGStalled", "Node Recovered", "Pod Recovered"]);
}

#[tokio::test]
async fn early_news_arrives_and_a_refused_event_holds_up_no_other() {
    let server = Server::start(&["a"], json!([])).await;
    let (_reports, news) = server.report(stalled("terminating")).await;
    let (time, message) = (jiff::Timestamp::now(), "resumed".to_owned());
    news.send(News { time, reason: "Repaired", message, warning: false, pod: None, on_node: true, finding: None })
        .unwrap();

    server.until(|cluster| cluster.events.len() == 2).await;
    assert_eq!(told(&server.cluster.lock().unwrap()), ["Node PLEGStalled", "Node Repaired"]);
}

#[tokio::test]
async fn credentials_that_fail_at_first_or_expire_are_read_again() {
    let server = Server::start(&["a"], json!([])).await;
    server.cluster.lock().unwrap().token = Some("new");
    server.set_user(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/false"}}));
    let client = plegwatch::cluster::agent_client(Some(&server.kubeconfig)).await.unwrap().unwrap();
    let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(client);
    let failure = async || plegwatch::cluster::describe(nodes.get("a").await.unwrap_err());

    assert!(failure().await.contains("/bin/false"));
    server.set_user(json!({"token": "old"}));
    assert!(failure().await.contains("401"));
    server.set_user(json!({"token": "new"}));
    assert!(nodes.get("a").await.is_ok());
}

#[tokio::test]
async fn further_healthy_reports_cause_no_request_at_all() {
    let server = Server::start(&["a"], json!([])).await;
    let (reports, _news) = server.report(healthy()).await;
    server.until(|cluster| cluster.nodes["a"].len() == 3).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let settled = server.cluster.lock().unwrap().requests;
    for _ in 0..20 {
        reports.send(Arc::new(healthy())).unwrap();
        tokio::time::sleep(Duration::from_millis(60)).await;
    }
    assert_eq!(server.cluster.lock().unwrap().requests, settled);
}

#[tokio::test]
async fn uninstall_removes_only_its_own_conditions_on_every_page_and_names_the_node_that_refused() {
    let conditions = json!([
        {"type": "PLEGStalled", "status": "False", "message": "another program's"},
        {"type": "Renamed", "status": "True", "message": "plegwatch: the node"},
    ]);
    let server = Server::start(&["a", "locked", "z"], conditions).await;

    assert_eq!(
        server.uninstall(&["--node-name", "a", "--dry-run"]).await,
        (Some(0), "a: would remove Renamed\n".into())
    );
    assert_eq!(server.types("a").len(), 2);

    let (code, printed) = server.uninstall(&["--all"]).await;
    assert_eq!(code, Some(2));
    assert!(
        printed.contains("locked: cannot remove Renamed: 403") && printed.contains("z: removed Renamed"),
        "{printed}"
    );
    assert_eq!([server.types("a"), server.types("z")], [["PLEGStalled"], ["PLEGStalled"]]);
    assert_eq!(server.uninstall(&["--node-name", "absent"]).await, (Some(2), "plegwatch: 404 Not Found\n".into()));
}

#[tokio::test]
async fn the_man_page_and_the_completions_know_the_commands() {
    for what in [&["man"][..], &["completions", "bash"], &["completions", "zsh"], &["completions", "fish"]] {
        let (code, printed) = plegwatch(&[&["generate"], what].concat()).await;
        assert!(code == Some(0) && printed.contains("uninstall") && printed.contains("kubeconfig"), "{what:?}");
    }
}
