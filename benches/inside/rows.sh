# shellcheck shell=bash
# Arithmetic and table rows.

# calc EXPRESSION [DECIMALS]
calc() { awk "BEGIN { printf \"%.${2:-1}f\", ($1) }"; }

# row MEASURE FIGURE [GOAL CONDITION]
row() {
  local met=''
  if [[ -n ${4:-} ]]; then met=$(awk "BEGIN { print ($4) ? \"yes\" : \"**no**\" }") || met='**no**'; fi
  echo "| ${RUNTIME:-simulated} | $1 | $2 | ${3:-} | $met |"
}

# Whether these peers are there. If not, a row says so. Usage: have MEASURE PEER...
have() {
  local peer
  for peer in "${@:2}"; do
    [[ -x /opt/extra/peers/$peer ]] || { row "$1" "not measured: no $peer"; return 1; }
  done
}
