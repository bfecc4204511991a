# The tracking server. PostgreSQL and the bucket are yours; the Secret mlflow-server names them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml]
components: [../site]
labels:
  - pairs: {app.kubernetes.io/name: mlflow}
    includeSelectors: true
