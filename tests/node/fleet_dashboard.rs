//! The Grafana dashboard's queries, against a real Prometheus that scrapes the real agent.

use serde_json::Value;

use crate::lab::{self, eventually, put, sh, try_sh};

const DASHBOARD: &str = include_str!("../../deploy/grafana/plegwatch.json");
/// What Grafana would fill in, scaled down to a test that lasts seconds.
const VARIABLES: [(&str, &str); 5] = [
    ("$__range_s", "300"),
    ("$__range", "5m"),
    ("$__rate_interval", "20s"),
    ("$step", "4s"),
    ("$node", "127.0.0.1:20280"),
];

pub struct Prometheus;

impl Prometheus {
    /// Returns once it has scraped the agent.
    pub fn start() -> Self {
        let job = "{job_name: agent, scrape_interval: 1s, static_configs: [{targets: ['127.0.0.1:20280']}]}";
        put("/run/prometheus.yaml", format!("scrape_configs: [{job}]"));
        sh("rm -rf /run/prometheus
            systemd-run -q --collect -u test-prometheus prometheus --config.file /run/prometheus.yaml \
              --storage.tsdb.path /run/prometheus --web.listen-address 127.0.0.1:9090");
        let prometheus = Self;
        let is_scraped = || try_sh("curl -s '127.0.0.1:9090/api/v1/query?query=plegwatch_pods' | grep -q instance");
        eventually("a first scrape", || is_scraped().status.success().then_some(()));
        prometheus
    }

    /// The values that the expression has now.
    fn values(&self, expression: &str) -> Vec<f64> {
        put(
            "/run/query",
            VARIABLES.iter().fold(expression.to_owned(), |query, (name, value)| query.replace(name, value)),
        );
        let reply = lab::json("curl -s 127.0.0.1:9090/api/v1/query --data-urlencode query@/run/query");
        let series = reply["data"]["result"].as_array().unwrap_or_else(|| panic!("{expression}\n{reply}"));
        series.iter().map(|one| one["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    /// Call it during the node's first stall, with repair in a dry run.
    pub fn assert_every_query_of_the_dashboard_returns_data(&self) {
        let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
        let panels = dashboard["panels"].as_array().unwrap();
        let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
        for query in targets.chain(dashboard["annotations"]["list"].as_array().unwrap()) {
            let expression = query["expr"].as_str().unwrap();
            let is_data = |value: &f64| value.is_finite() && *value > 0.0;
            eventually(expression, || self.values(expression).iter().any(is_data).then_some(()));
        }
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        try_sh("systemctl stop test-prometheus");
    }
}
