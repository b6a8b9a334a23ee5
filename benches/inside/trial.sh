# shellcheck shell=bash
# One trial: a fault, the time until the running agent names it, and the time until it lets go.

start_observing() {
  touch findings.log trials.jsonl
  start_agent off
  start findings /opt/extra/observe 10
}

# Sets the cause that is expected of a fault, and the limit in seconds.
expect() {
  case $1-$RUNTIME in
    start-hang-*) cause=pipe-deadlock limit=5 ;;
    shim-stop-* | lock-* | daemon-stop-*) cause=process-stopped limit=5 ;;
    runc-hang-* | exec-hang-*) cause=helper-hung limit=20 ;;
    cni-hang-docker) cause=cni-hung limit=20 ;;
    cni-hang-* | half-created-*) cause=cni-hung limit=70 ;;
    fuse-hang-*) cause=storage-wait limit=80 ;;
    frozen-*) cause=cgroup-frozen limit=80 ;;
    orphan-*) cause=orphaned-shim limit=80 ;;
  esac
}

# When a process began, in seconds since the epoch.
birth() { calc "$EPOCHREALTIME - $(cut -d' ' -f1 /proc/uptime) + $(sed 's/.*) //' "/proc/$1/stat" | cut -d' ' -f20) / $(getconf CLK_TCK)" 3; }

# Causes the fault. Its onset is the moment of the stop or freeze, or else the birth of the process that hangs.
# Usage: begin KIND POD
begin() {
  local truth
  kind=$1 pod=$2 from=$(($(wc -l <findings.log) + 1))
  expect "$kind"
  truth=$(fault "$kind" "$pod")
  read -r onset pid culprit < <(jq -r '"\(.halted_at) \(.pid) \(if .pod == "" then "-" else .pod end)"' <<<"$truth")
  [[ $onset != null ]] || onset=$(birth "$pid")
}

# Prints when the observer saw this happen to the fault's finding, or null. Usage: seen named|cleared PATIENCE
seen() {
  local line
  line=$(grep -m1 " $1 $culprit $cause$" <(timeout "$2" tail -n "+$from" -f findings.log 2>/dev/null)) || line=null
  echo "${line%% *}"
}

await_naming() { named=$(seen named $((limit + 30))); }

end() {
  local released=$EPOCHREALTIME cleared=null
  release "$kind" "$pod"
  [[ $named == null ]] || cleared=$(seen cleared 90)
  printf '{"kind":"%s","pod":"%s","cause":"%s","onset":%s,"named":%s,"released":%s,"cleared":%s}\n' \
    "$kind" "$culprit" "$cause" "$onset" "$named" "$released" "$cleared" >>trials.jsonl
  # The StatefulSet replaces what an orphan leaves of its pod.
  [[ $pod == app-* && $kind != orphan ]] || kubectl delete pod "$pod" --ignore-not-found --wait=false >/dev/null
}
