//! `plegwatch why` against a stand-in for the API server.

use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

/// A body with the key `delay` is held back for that many seconds.
type Reply = (u16, Value);

/// More pods and nodes than get requests of their own.
const MANY: usize = 400;

fn status(code: u16, message: &str) -> Reply {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": message, "reason": if code == 404 { "NotFound" } else { "" }}),
    )
}

fn list(items: Value, next: &str) -> Reply {
    (200, json!({"metadata": {"continue": next}, "items": items}))
}

fn pod(name: &str) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": name, "uid": "new", "creationTimestamp": "2020-01-01T00:00:00Z",
                     "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4f", "uid": "r"}]},
        "spec": {"nodeName": "n1", "containers": []},
        "status": {"phase": "Pending", "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ContainerCreating"}}}]},
    })
}

fn missing_secret(uid: &str) -> Value {
    let event = |number| {
        json!({"metadata": {}, "involvedObject": {"name": format!("web-{number}"), "uid": uid}, "reason": "FailedMount",
            "message": "MountVolume.SetUp failed for volume \"keys\" : secret \"tls\" not found"})
    };
    (0..MANY).map(event).collect()
}

/// A cluster with one Ready node and one pod that waits, for no stated reason.
fn cluster(uri: &str) -> Reply {
    match uri.split('?').next().unwrap() {
        "/api/v1/namespaces/shop/pods/web-0" => (200, pod("web-0")),
        "/api/v1/namespaces/shop/pods" | "/api/v1/pods" => list(json!([pod("web-0")]), ""),
        "/api/v1/nodes/n1" => {
            (200, json!({"metadata": {"name": "n1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
        }
        "/api/v1/nodes/n1/proxy/healthz/ping" => (200, json!("ok")),
        path if path.ends_with("/events") || path == "/api/v1/nodes" => list(json!([]), ""),
        _ => status(404, "not found"),
    }
}

/// Runs `why` with a kubeconfig whose current context is in the namespace `shop`, and `other` in `billing`.
fn why(arguments: &[&str], serve: fn(&str) -> Reply) -> Output {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let router = axum::Router::new().fallback(move |uri: Uri| async move {
        let (code, body) = serve(&uri.to_string());
        tokio::time::sleep(Duration::from_secs(body["delay"].as_u64().unwrap_or(0))).await;
        (StatusCode::from_u16(code).unwrap(), axum::Json(body))
    });
    runtime.spawn(async { axum::serve(listener, router).await });
    let context =
        |name, namespace| json!({"name": name, "context": {"cluster": "c", "user": "u", "namespace": namespace}});
    let kubeconfig = json!({
        "current-context": "usual", "contexts": [context("usual", "shop"), context("other", "billing")],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{address}")}}], "users": [{"name": "u", "user": {}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_plegwatch"));
    // The stand-in is no agent, and this is not the node: there is no local evidence.
    command
        .env_clear()
        .env("KUBECONFIG", file.path())
        .args(["--listen", &address, "--node-name", "laptop", "why"])
        .args(arguments);
    runtime.block_on(runtime.spawn_blocking(move || command.output())).unwrap().unwrap()
}

fn answer(arguments: &[&str], serve: fn(&str) -> Reply) -> Value {
    let output = why(&[arguments, &["-o", "json"]].concat(), serve);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn the_namespace_comes_from_the_flag_or_else_the_context() {
    assert_eq!(answer(&["pod", "web-0"], cluster)["subject"], "pod/web-0");
    assert_eq!(answer(&["web-0", "--context", "other", "-n", "shop"], cluster)["subject"], "pod/web-0");
    let elsewhere = why(&["pod/web-0", "--context", "other"], cluster);
    assert!(String::from_utf8_lossy(&elsewhere.stderr).contains("cannot read pod billing/web-0"), "{elsewhere:?}");
}

#[test]
fn the_exit_code_tells_healthy_from_explained_from_unknown() {
    let explained =
        |uri: &str| if uri.contains("shop/events") { list(missing_secret("new"), "") } else { cluster(uri) };
    let outputs = [why(&["node/n1"], cluster), why(&["web-0"], explained), why(&["web-0"], cluster)];
    assert_eq!(outputs.each_ref().map(|output| output.status.code()), [Some(0), Some(1), Some(2)]);
    assert!(outputs[1].stdout.starts_with(b"pod/web-0: volume (no evidence on the runtime)\nSecret shop/tls"));
}

#[test]
fn the_events_of_an_earlier_pod_of_the_same_name_do_not_count() {
    let serve = |uri: &str| if uri.contains("shop/events") { list(missing_secret("old"), "") } else { cluster(uri) };
    assert_eq!(answer(&["web-0"], serve)["verdict"], "unknown");
}

#[test]
fn a_deployment_is_followed_to_a_blocked_kubelet_by_a_user_who_may_only_read_its_namespace() {
    let found = answer(&["deployment/web"], |uri| match uri.split('?').next().unwrap() {
        "/apis/apps/v1/namespaces/shop/deployments/web" => (
            200,
            json!({
                "metadata": {}, "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}},
                "status": {"conditions": [{"type": "Available", "status": "False", "reason": "MinimumReplicasUnavailable"}]},
            }),
        ),
        "/api/v1/namespaces/shop/pods/web-0/log" => {
            status(500, "dial tcp 10.0.0.4:10250: getsockopt: no route to host")
        }
        path if path.contains("/namespaces/shop/") => cluster(uri),
        _ => status(403, "forbidden"),
    });
    assert_eq!((&found["verdict"], &found["runtime_at_fault"]), (&json!("kubelet-unreachable"), &Value::Null));
    for phrase in
        ["MinimumReplicasUnavailable", "shop/web-0 on node n1", "no route to host", "You may not read the node"]
    {
        assert!(found["evidence"].to_string().contains(phrase), "{found}");
    }
}

#[test]
fn the_list_follows_every_page_and_groups_pods_by_cause() {
    let found = answer(&[], |uri| match uri {
        _ if uri.starts_with("/api/v1/pods") && uri.contains("continue=more") => list(json!([pod("web-1")]), ""),
        _ if uri.starts_with("/api/v1/pods") => list(json!([pod("web-0")]), "more"),
        _ if uri.contains("shop/events") => list(missing_secret("new"), ""),
        _ => cluster(uri),
    });
    assert_eq!(found["groups"].as_array().unwrap().len(), 1);
    assert_eq!(found["groups"][0]["pods"], json!(["shop/web-0", "shop/web-1"]));
}

#[test]
fn in_a_large_cluster_every_pod_is_listed_and_the_one_stalled_node_is_found_in_few_requests() {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    fn node(number: usize) -> Value {
        let ready = match number {
            333 => json!({"type": "Ready", "status": "False", "lastTransitionTime": "2021-01-01T00:00:00Z",
                          "message": "PLEG is not healthy: pleg was last seen active 3m5s ago"}),
            _ => json!({"type": "Ready", "status": "True"}),
        };
        json!({"metadata": {"name": format!("n{number}")}, "status": {"conditions": [ready]}})
    }
    let found = answer(&[], |uri| {
        REQUESTS.fetch_add(1, Ordering::Relaxed);
        let placed = |number| {
            let mut pod = pod(&format!("web-{number}"));
            pod["spec"]["nodeName"] = format!("n{number}").into();
            pod
        };
        match uri.split('?').next().unwrap() {
            "/api/v1/pods" => list((0..MANY).map(placed).collect(), ""),
            "/api/v1/nodes" => list((0..MANY).map(node).collect(), ""),
            "/api/v1/namespaces/shop/events" => list(missing_secret("new"), ""),
            path => match path.strip_prefix("/api/v1/nodes/n").and_then(|number| number.parse().ok()) {
                Some(number) => (200, node(number)),
                None => cluster(uri),
            },
        }
    });
    let groups = found["groups"].as_array().unwrap();
    assert_eq!((&found["verdict"], &groups[0]["pods"]), (&json!("runtime"), &json!(["shop/web-333"])));
    assert_eq!((groups.len(), groups[1]["pods"].as_array().unwrap().len()), (2, MANY - 1));
    assert!(found["evidence"].to_string().contains("kubelet was not called on 370 nodes"), "{found}");
    assert!(REQUESTS.load(Ordering::Relaxed) < MANY / 2);
}

#[test]
fn a_namespace_whose_pods_look_ready_shows_their_dead_node_and_no_other() {
    let found = answer(&["-n", "shop"], |uri| {
        let dead = |name| json!({"metadata": {"name": name}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        let mut frozen = pod("web-0");
        frozen["status"] = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        match uri.split('?').next().unwrap() {
            "/api/v1/namespaces/shop/pods" => list(json!([frozen]), ""),
            "/api/v1/nodes" => list(json!([dead("n1"), dead("n2")]), ""),
            "/api/v1/nodes/n1" => (200, dead("n1")),
            _ => cluster(uri),
        }
    });
    assert_eq!((&found["verdict"], found["groups"].as_array().unwrap().len()), (&json!("kubelet-unreachable"), 1));
}

#[test]
fn a_slow_api_server_does_not_pass_for_a_blocked_kubelet() {
    let found = answer(&["node/n1"], |uri| match uri {
        "/api/v1/nodes/n1/proxy/healthz/ping" => (200, json!({"delay": 60})),
        "/api/v1/nodes/n1" => (200, json!({"delay": 2, "metadata": {}, "status": cluster(uri).1["status"]})),
        _ => cluster(uri),
    });
    assert_eq!(found["verdict"], "healthy");
    assert!(found["evidence"].to_string().contains("the API server itself is slow"), "{found}");
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    for (arguments, cause) in [
        (&["service/web"][..], "cannot explain a \"service\""),
        (&["pod/a,b"], "not a Kubernetes name"),
        (&["pod/a", "pod/b"], "one thing at a time"),
        (&["pod/a", "--context", "none"], "none"),
    ] {
        let output = why(arguments, cluster);
        assert!(
            output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}
