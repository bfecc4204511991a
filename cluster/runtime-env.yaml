# ray job submit --runtime-env cluster/runtime-env.yaml --working-dir . -- \
#   python -m csan_dist train DATASET --storage s3://BUCKET/runs --name RUN --workers 2-8 --device gpu
#
# No `pip` section: the nodes have the dependencies from the image, so a job installs nothing.
# No credentials: Ray shows this file to everyone who can list jobs. They belong in the nodes' environment.

# Besides what .gitignore names.
excludes:
  - /.git
  - /.venv
  - /benchmarks
  - /cluster
  - /datasets
  - /docs
  - /k8s
  - /mlflow
  - /runs
  - /tests
  - mlflow.db
  - .env*
  - "*.env"
  - "*.pem"

env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: disabled://
