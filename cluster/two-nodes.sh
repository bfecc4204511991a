#!/usr/bin/env bash
# Starts a Ray cluster of two one-CPU nodes on this machine, and runs a command (a shell by default) beside it.
# Each node has its own network, processes, HOME and temporary folder. Nothing in here can reach another host,
# and all of it ends with the command. Needs root on Linux, iproute2, and `ray` on PATH.
#
#   cluster/two-nodes.sh [COMMAND...]
#
# The command is at 10.77.0.1, the head at 10.77.0.11 and the second node at 10.77.0.12, behind the link `node2`.
set -euo pipefail
own_processes=(--net --mount --pid --fork --mount-proc --kill-child)
head=10.77.0.11

start_node() { # NUMBER RAY_START_ARGUMENTS...
  local number=$1
  shift
  TWO_NODES_PART=node unshare "${own_processes[@]}" "$0" "10.77.0.1$number" "$@" >"$TWO_NODES_LOGS/node$number.log" 2>&1 &
  export "TWO_NODES_PID_$number=$!"
  until [ "$(readlink "/proc/$!/ns/net")" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
  ip link add "node$number" type veth peer name eth0 netns $!
  ip link set "node$number" master switch up
  until grep -q 'Ray runtime started' "$TWO_NODES_LOGS/node$number.log"; do
    kill -0 $! 2>/dev/null || { cat "$TWO_NODES_LOGS/node$number.log" >&2; exit 1; }
    sleep 0.2
  done
}

case ${TWO_NODES_PART:-outside} in
outside)
  TWO_NODES_LOGS=$(mktemp -d)
  trap 'rm -r "$TWO_NODES_LOGS"' EXIT
  export TWO_NODES_LOGS
  TWO_NODES_PART=inside unshare "${own_processes[@]}" "$0" "$@"
  ;;
inside)
  ip link set lo up
  ip link add switch type bridge
  ip address add 10.77.0.1/24 dev switch
  ip link set dev switch up
  RAY_AUTH_TOKEN=$(head -c 32 /dev/urandom | sha256sum | cut -c 1-64)
  export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
  export RAY_health_check_period_ms=2000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=3
  unset RAY_ADDRESS
  start_node 1 --head --dashboard-host $head
  start_node 2 --address $head:6379
  unset TWO_NODES_PART
  RAY_API_SERVER_ADDRESS=http://$head:8265 "${@:-${SHELL:-bash}}"
  ;;
node)
  address=$1
  shift
  mount -t tmpfs tmpfs /var/tmp
  mount -t tmpfs tmpfs /dev/shm
  export HOME=/var/tmp TMPDIR=/var/tmp GLOO_SOCKET_IFNAME=eth0 RAY_worker_niceness=0 AWS_EC2_METADATA_DISABLED=true
  export PYTHONUNBUFFERED=1
  echo '{}' >~/ray_bootstrap_config.yaml # Without it the dashboard probes cloud metadata addresses.
  until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
  ip link set lo up
  ip address add "$address/24" dev eth0
  ray start --block --node-ip-address "$address" --num-cpus 1 --object-store-memory 200000000 "$@"
  ;;
esac
