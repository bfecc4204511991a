apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: job
spec:
  # Each retry gets a new cluster, and continues the run that --name and --storage point to.
  backoffLimit: 2
  # Otherwise a finished job keeps its GPUs.
  shutdownAfterJobFinishes: true
  # The operator's own submitter pod does not meet the restricted security level.
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/name: csan-submitter}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: submitter
          image: csan-dist
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
