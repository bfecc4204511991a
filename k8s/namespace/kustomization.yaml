# Apply this first: the namespace, and who may talk to whom in it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, network-policies.yaml]
components: [../site]
