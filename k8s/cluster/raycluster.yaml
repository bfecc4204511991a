apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: csan
spec:
  rayVersion: 2.61.0
  # The operator makes a token for each cluster, in a Secret of the cluster's name.
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # The driver should not compete with workers.
      object-store-memory: "2000000000"
    template:
      spec:
        <<: &pod
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumes:
            # For Ray's object store, and NCCL between the GPUs of one pod. It counts against the memory limit.
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 8Gi}
        containers:
          - <<: &container
              name: ray
              # The image turns off usage statistics, telemetry and the dashboard's metadata probes.
              image: csan-dist
              envFrom:
                - secretRef: {name: csan-credentials}
              env:
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
                - {name: GLOO_SOCKET_IFNAME, value: eth0}
                - {name: NCCL_SOCKET_IFNAME, value: eth0}
                - {name: NCCL_DEBUG, value: WARN}
                # The head declares a silent node lost after about 20 s.
                - {name: RAY_health_check_period_ms, value: "2000"}
                - {name: RAY_health_check_timeout_ms, value: "5000"}
                - {name: RAY_health_check_failure_threshold, value: "3"}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: shared-memory, mountPath: /dev/shm}
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams:
        object-store-memory: "4000000000"
      template:
        spec:
          <<: *pod
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - <<: *container
              # One pod for a machine's GPUs: between pods NCCL falls back to the network.
              resources:
                limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "4"}
