#!/usr/bin/env bash
# Runs the MLflow tracking server in the foreground: PostgreSQL for runs and users, S3 for artifacts, a password
# for every request. It takes its settings from the environment; docs/deployment.md lists them. Linux only.
set -euo pipefail

refuse() {
  echo "mlflow/start.sh: $*" >&2
  exit 2
}

[ $# -eq 0 ] || refuse "takes no arguments; see docs/deployment.md for its environment variables"

missing=()
for name in MLFLOW_BACKEND_STORE_URI MLFLOW_ARTIFACTS_DESTINATION \
  MLFLOW_AUTH_ADMIN_PASSWORD MLFLOW_FLASK_SERVER_SECRET_KEY; do
  [ -n "${!name:-}" ] || missing+=("$name")
done
[ ${#missing[@]} -eq 0 ] || refuse "set ${missing[*]}"
[[ $MLFLOW_BACKEND_STORE_URI == postgresql*://* ]] || refuse "MLFLOW_BACKEND_STORE_URI must start with postgresql://"
[[ $MLFLOW_ARTIFACTS_DESTINATION == s3://?* ]] || refuse "MLFLOW_ARTIFACTS_DESTINATION must be s3://BUCKET[/FOLDER]"
((${#MLFLOW_AUTH_ADMIN_PASSWORD} >= 12)) || refuse "MLFLOW_AUTH_ADMIN_PASSWORD needs at least 12 characters"
((${#MLFLOW_FLASK_SERVER_SECRET_KEY} >= 32)) || refuse "MLFLOW_FLASK_SERVER_SECRET_KEY needs at least 32 characters"
command -v mlflow >/dev/null || refuse "mlflow is not on PATH; activate the environment that holds it"

export MLFLOW_HOST="${MLFLOW_HOST:-127.0.0.1}" MLFLOW_PORT="${MLFLOW_PORT:-5000}" MLFLOW_WORKERS="${MLFLOW_WORKERS:-2}"
export MLFLOW_AUTH_ADMIN_USERNAME="${MLFLOW_AUTH_ADMIN_USERNAME:-admin}"
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
# These serve language-model features: several more processes, and a proxy to outside hosts.
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_ENABLE_AI_GATEWAY=false
# The assistant cannot be turned off. Without this it runs shell commands on this host for any user on loopback.
export MLFLOW_ENABLE_ASSISTANT_SANDBOX=true

# MLflow reads the users' database URI, password and all, only from a file. This one is unlinked while still empty,
# so nothing stays on disk; the workers reach it through this process's descriptor, which no other user can open.
config=$(mktemp)
exec {descriptor}>"$config"
rm "$config"
export MLFLOW_AUTH_CONFIG_PATH="/proc/$$/fd/$descriptor"
[ -r "$MLFLOW_AUTH_CONFIG_PATH" ] || refuse "needs Linux's /proc; elsewhere, use the image of mlflow/Dockerfile"
settings=(
  "[mlflow]"
  "database_uri = ${MLFLOW_BACKEND_STORE_URI//%/%%}" # configparser reads a lone % as a substitution.
  "default_permission = NO_PERMISSIONS"
  "auth_cache_ttl_seconds = 60" # Otherwise each request pays for a password hash.
)
printf '%s\n' "${settings[@]}" >&"$descriptor"

exec mlflow server --app-name basic-auth --serve-artifacts
