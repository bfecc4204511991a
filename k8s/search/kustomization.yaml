# The search service, over an index in your bucket. The Secret csan-search holds its token and the bucket's keys.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml]
components: [../site]
labels:
  - pairs: {app.kubernetes.io/name: csan-search}
    includeSelectors: true
