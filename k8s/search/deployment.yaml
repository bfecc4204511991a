apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  # Replicas share nothing but the bucket. Each follows the index's updates by itself.
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: csan-search}
      containers:
        - name: search
          image: csan-dist
          command: [csan, serve]
          args:
            - s3://YOUR_BUCKET/index?region=YOUR_REGION
            - --host=0.0.0.0
            - --port=8000
            - --device=cpu
            # The Service's names. Add the one that your ingress has.
            - --allow-host=search
            - --allow-host=search.$(NAMESPACE)
            - --allow-host=search.$(NAMESPACE).svc
            - --allow-host=search.$(NAMESPACE).svc.cluster.local
          envFrom:
            - secretRef: {name: csan-search} # AWS_*. Reading is all that the keys need to allow.
          env:
            - name: CSAN_SERVE_TOKEN
              valueFrom:
                secretKeyRef: {name: csan-search, key: CSAN_SERVE_TOKEN}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # Or torch and NumPy would each start a thread for every core of the node.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
            - {name: HF_HOME, value: /tmp/huggingface}
            - {name: CSAN_CACHE, value: /tmp/csan}
          ports:
            - {name: http, containerPort: 8000}
          # Ten minutes, to fetch the encoder and the index.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Requests still arrive until every node has heard that this pod is going.
            preStop:
              sleep: {seconds: 5}
          resources:
            # For the default encoder and 100,000 items. docs/serving.md says how memory grows.
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
