# Ray on your own GPU machines. Fill in each YOUR_..., then (see docs/deployment.md):
#   ray up --disable-usage-stats cluster/own-machines.yaml
cluster_name: csan

# `ray up` copies your ~/.ray/auth_token to the nodes, and makes one if there is none.
auth_mode: token

# Ray, NCCL and torch's rendezvous listen on every interface, and only Ray asks for the token.
# Keep the machines on a private network, or let their firewalls admit only each other and your SSH.
provider:
  type: local
  head_ip: YOUR_HEAD_IP
  worker_ips: [YOUR_WORKER_IP]

auth:
  ssh_user: YOUR_USER
  # The head gets a copy, to reach the workers. Make a key for this cluster alone.
  ssh_private_key: ~/.ssh/csan-cluster

docker:
  image: YOUR_REGISTRY/csan-dist:0.3.0
  container_name: csan
  disable_automatic_runtime_detection: true
  run_options:
    - --env-file ~/csan.env # On each machine: the credentials for storage and MLflow.
    - --gpus all
    - --init
    - --shm-size=16g # Ray's object store, and NCCL between the GPUs of one machine.
    - --ulimit memlock=-1
    - --ulimit nofile=65536:65536

# `ray up` exports the usage-statistics choice of the machine it runs on, over the image's; hence the flag.
# The health checks declare a silent node lost after about 20 s. The dashboard is reached through `ray dashboard`.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_health_check_period_ms=2000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=3
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --object-store-memory=4000000000 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats --object-store-memory=4000000000
