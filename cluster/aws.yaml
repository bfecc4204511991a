# Ray on AWS: a small head, and up to two spot machines of four GPUs while a job with `--device gpu` needs them.
# Fill in each YOUR_..., then (see docs/deployment.md):
#   ray up --disable-usage-stats cluster/aws.yaml
cluster_name: csan
max_workers: 2
idle_timeout_minutes: 5

# `ray up` copies your ~/.ray/auth_token to the nodes, and makes one if there is none.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a # One zone: gradients that cross zones are slower, and billed.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the driver, which should not compete with workers or be preempted.
    node_config:
      <<: &machine
        ImageId: YOUR_AMI # Ray's default is too old a driver for this PyTorch.
        # Without a group of your own, Ray makes one that opens SSH to the world.
        SecurityGroupIds: [YOUR_SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
      InstanceType: m6i.2xlarge
      # Without a profile of your own, Ray makes one with full access to EC2 and S3.
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
  gpu:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *machine
      InstanceType: g6.12xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}

# On each host, before its container starts. S3 needs no keys: the instance profile grants it.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY
  - >-
    umask 077 && aws ssm get-parameter --region us-west-2 --name /csan/env --with-decryption
    --query Parameter.Value --output text > ~/csan.env

docker:
  image: YOUR_REGISTRY/csan-dist:0.3.0
  container_name: csan
  disable_automatic_runtime_detection: true
  run_options:
    - --env-file ~/csan.env
    - --init
    - --shm-size=16g # Ray's object store, and NCCL between the GPUs of one machine.
    - --ulimit memlock=-1
    - --ulimit nofile=65536:65536
  worker_run_options:
    - --gpus all

# The image has it all. Left out, these default to installing packages, a nightly Ray among them.
setup_commands: []
head_setup_commands: []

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
