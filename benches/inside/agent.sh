# shellcheck shell=bash
# Runs and observes the agent inside a node. What a script leaves in its working directory is kept.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=/dev/null
source /etc/lab
# shellcheck source=benches/inside/rows.sh
source /opt/extra/rows.sh
agent=http://127.0.0.1:20280
mkdir -p "/var/log/bench/${0##*/}"
cd "/var/log/bench/${0##*/}"
units=()
trap 'resume_shims; systemctl stop "${units[@]}" 2>/dev/null || true' EXIT

# start UNIT COMMAND...: it runs until the script ends.
start() {
  units+=("$1")
  systemd-run -q --collect -u "$1" --same-dir -E PATH -p "StandardOutput=append:$PWD/$1.log" "${@:2}"
}

# start_agent REPAIR-MODE
start_agent() {
  kubectl create namespace plegwatch --dry-run=client -o yaml | kubectl apply -f - >/dev/null
  start agent /opt/extra/plegwatch run -o json --kubeconfig /root/.kube/config --state-dir "$PWD/state" --repair "$1"
  for _ in $(seq 240); do
    [[ $(curl -s -m 5 $agent/status) != *'"complete":true'* ]] || return 0
    sleep 0.5
  done
  echo "the agent made no complete report: $(tail -3 agent.log)" >&2
  return 1
}

main_pid() { systemctl show -p MainPID --value "$1"; }

# status_field PID FIELD
status_field() { awk -v field="$2:" '$1 == field { print $2 }' "/proc/$1/status"; }

# The runtime's own client, and the arguments with which health-checker probes the runtime and repairs nothing.
if [[ $RUNTIME == docker ]]; then
  client=docker checker=(--component=docker)
else
  client=crictl checker=(--component=cri "--crictl-path=/opt/extra/peers/$client")
  echo 'runtime-endpoint: unix:///run/containerd/containerd.sock' >/etc/crictl.yaml
fi
checker+=(--enable-repair=false --health-check-timeout=60s)

# Prints the median wall time in milliseconds. Usage: median NAME HYPERFINE-ARGUMENTS...
median() {
  hyperfine -N --export-json "$1.json" "${@:2}" >"$1.log" 2>&1
  calc "$(jq '.results[0].median * 1000' "$1.json")"
}

# Stops the shims of the first N pods, and writes their names to stopped-pods and their pids to stopped-pids.
stop_shims() {
  local pod id
  seq -f 'app-%g' 0 $(($1 - 1)) >stopped-pods
  if [[ $RUNTIME == docker ]]; then
    docker ps --no-trunc -f label=io.kubernetes.container.name=main --format '{{.Label "io.kubernetes.pod.name"}} {{.ID}}'
  else
    cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json |
      jq -r '.annotations | "\(.["io.kubernetes.cri.sandbox-name"]) \(.["io.kubernetes.cri.sandbox-id"])"' | sort -u
  fi >shim-ids
  grep -wFf stopped-pods shim-ids | while read -r pod id; do
    pgrep -of "containerd-shim-runc-v2 .*-id $id" || { echo "$pod has no shim" >&2; exit 1; }
  done >stopped-pids
  xargs -a stopped-pids kill -STOP
}

resume_shims() { [[ ! -s stopped-pids ]] || xargs -a stopped-pids kill -CONT; }
