# The image of every Ray node, and of the search service. From the repository root:
#   docker build --file cluster/Dockerfile --tag csan-dist:0.3.0 .
# PyTorch's Linux wheel brings CUDA and NCCL with it, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim

# Ray's cluster launcher copies files with rsync, and its head reaches the workers by SSH. KAPC reads WordNet.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wordnet-base \
    && rm -rf /var/lib/apt/lists/*

# No virtual environment: the launcher's login shell would drop it from PATH.
# The gigabytes go in a layer that a change of code leaves alone. Ray's autoscaler needs boto3 on AWS.
COPY constraints.txt /opt/csan/
RUN pip install --no-cache-dir --constraint /opt/csan/constraints.txt torch boto3
COPY . /opt/csan
RUN pip install --no-cache-dir --constraint /opt/csan/constraints.txt --editable '/opt/csan[extract,faiss,kapc,serve]'

# The launcher mounts the token with its SSH user's ownership, so the two ids must match.
ARG USER_ID=1000
RUN useradd --create-home --uid "$USER_ID" csan
USER $USER_ID
WORKDIR /home/csan

# Without this file the dashboard probes cloud metadata addresses, even with usage statistics off.
RUN mkdir .ray && echo '{}' > ray_bootstrap_config.yaml

# What every node needs, however it is started. Niced workers would starve beside any other busy program.
ENV HOME=/home/csan \
    HF_HUB_DISABLE_TELEMETRY=1 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    RAY_worker_niceness=0

CMD ["csan", "--help"]
