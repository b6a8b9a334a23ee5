# shellcheck shell=bash
# Boots a real node for each stack, with the binary and benches/inside on its PATH, and takes them down at exit.
read -ra stacks <<<"${LAB_STACKS:-containerd docker}"
results=$(mktemp -d -p /var/tmp plegwatch-bench.XXXX)
export LAB_EXTRA=$results/extra
booted=()

# on STACK NODE-ARGUMENTS...
on() { LAB_NAME=bench-$$-$1 "$results/machine/node" "${@:2}" </dev/null; }

# Everything is copied, so that the work tree may change during a long run.
prepare() {
  tests/node/machine/node install >&2
  cp -r tests/node/machine "$results/machine"
  cp -r benches/inside "$LAB_EXTRA"
  [[ -n ${LAB_BINARY:-} ]] || cargo rustc --locked --release --bin plegwatch -- -C target-feature=+crt-static
  cp "${LAB_BINARY:-target/release/plegwatch}" "$LAB_EXTRA/plegwatch"
}

# Runs `COMMAND STACK ARGUMENTS...` for all stacks at once, and then prints their output in order.
side_by_side() {
  local stack job jobs=() status=0
  for stack in "${stacks[@]}"; do
    "$1" "$stack" "${@:2}" >"$results/$stack.out" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || status=1; done
  for stack in "${stacks[@]}"; do cat "$results/$stack.out" && rm "$results/$stack.out"; done
  return $status
}

boot_one() { on "$1" up "$1" >/dev/null && on "$1" pods "$2"; }

# boot PODS
boot() {
  booted=("${stacks[@]}")
  side_by_side boot_one "$1"
}

# Keeps each node's logs and reports.
shut_down() {
  local stack
  for stack in "${booted[@]}"; do
    mkdir -p "$results/$stack"
    on "$stack" run tar -C /var/log/bench -c . | tar -C "$results/$stack" -x || true
    on "$stack" down || true
  done
  booted=()
}

# table TITLE COMMAND...: the command prints the rows.
table() {
  echo "$(date +%T) $1" >&2
  {
    printf '\n## %s\n\n| Stack | Measure | Figure | Goal | Met |\n|---|---|---|---|---|\n' "$1"
    "${@:2}" || echo '| | the run broke off | | | **no** |'
  } >"$results/table"
  tee -a "$results/results.md" <"$results/table"
}

all_goals_met() { ! grep -q '\*\*no\*\*' "$results/results.md"; }

finish() {
  shut_down
  rm -rf "$LAB_EXTRA" "$results"/{machine,table}
  echo "Tables, logs and reports are in $results" >&2
}
trap finish EXIT
