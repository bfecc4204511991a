#!/usr/bin/env bash
# Checks every manifest against a throwaway Kubernetes API server on loopback. It never touches your own cluster.
# Usage: k8s/validate.sh CRD_FOLDER      (ray-operator/config/crd/bases in a checkout of KubeRay)
# Needs etcd, kube-apiserver, kubectl and openssl on PATH.
set -euo pipefail

refuse() {
  echo "k8s/validate.sh: $*" >&2
  exit 2
}

[ $# -eq 1 ] || refuse "usage: k8s/validate.sh CRD_FOLDER"
[ -f "$1/ray.io_rayjobs.yaml" ] || refuse "$1 has no ray.io_rayjobs.yaml; give KubeRay's ray-operator/config/crd/bases"
for program in etcd kube-apiserver kubectl openssl; do
  command -v "$program" >/dev/null || refuse "$program is not on PATH"
done

crds=$(cd "$1" && pwd)
manifests=$(cd "$(dirname "$0")" && pwd)
port=${API_PORT:-16443}
scratch=$(mktemp -d)
servers=()
# Their data is thrown away, so there is no graceful stop to wait for.
trap '{ kill -KILL "${servers[@]}" && wait; } 2>/dev/null || true; rm -rf "$scratch"' EXIT
cd "$scratch"
export KUBECONFIG=$scratch/kubeconfig KUBECACHEDIR=$scratch/cache

start_api_server() {
  local token
  token=$(openssl rand -hex 32)
  echo "$token,validator,validator,system:masters" >tokens.csv
  openssl genrsa -out accounts.key 2048 2>/dev/null
  cat >kubeconfig <<EOF
clusters: [{name: local, cluster: {server: "https://127.0.0.1:$port", certificate-authority: apiserver.crt}}]
users: [{name: local, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: local}}]
current-context: local
EOF
  etcd --data-dir etcd --unsafe-no-fsync --listen-peer-urls unix://peer:0 \
    --listen-client-urls unix://client:0 --advertise-client-urls unix://client:0 >etcd.log 2>&1 &
  servers+=($!)
  kube-apiserver --etcd-servers unix://client:0 --cert-dir . --secure-port "$port" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 \
    --service-account-issuer validator --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key >apiserver.log 2>&1 &
  servers+=($!)
}

wait_for() {
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > 240)) || ! { kill -0 "${servers[0]}" && kill -0 "${servers[1]}"; } 2>/dev/null; then
      tail -n 5 etcd.log apiserver.log >&2
      refuse "gave up on '$*' at port $port (API_PORT)"
    fi
    sleep 1
  done
}

# A breach of the pod security level in a template is only a warning.
dry_run() {
  kubectl apply --dry-run=server --validate=strict --warnings-as-errors "$@"
}

# The server does not look into a Ray resource's pod templates as pods, so each is also sent on its own.
check() {
  local templates template count=0
  templates=$(dry_run --kustomize "$1" \
    --output jsonpath='{range ..template}{@}{"\n"}{end}{range ..submitterPodTemplate}{@}{"\n"}{end}') || return
  while read -r template; do
    [ -n "$template" ] || continue
    printf '{"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": %s}' "$template" |
      dry_run --namespace restricted --filename - >/dev/null || return
    count=$((count + 1))
  done <<<"$templates"
  ((count > 0)) || { echo "no pod template found" >&2 && return 1; }
  echo "ok      ${1##*/} (pod templates: $count)"
}

start_api_server
wait_for kubectl get --raw /readyz
kubectl apply --server-side --filename "$crds/ray.io_rayclusters.yaml" --filename "$crds/ray.io_rayjobs.yaml" >/dev/null
wait_for kubectl get rayclusters,rayjobs
kubectl create namespace restricted >/dev/null
kubectl label namespace restricted pod-security.kubernetes.io/warn=restricted >/dev/null

# For real, since a dry run of the others needs their namespace to exist.
kubectl create --validate=strict --warnings-as-errors --kustomize "$manifests/namespace" >/dev/null
echo "ok      namespace"
status=0
for folder in "$manifests"/*/; do
  folder=${folder%/}
  case ${folder##*/} in namespace | site | job) continue ;; esac # The last two are parts of the others.
  check "$folder" || { echo "FAILED  ${folder##*/}" && status=1; }
done
exit $status
