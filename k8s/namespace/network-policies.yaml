# No pod accepts a connection, or makes one other than DNS and HTTPS, unless a policy below adds it.
# That also closes the cloud metadata services, which answer on port 80.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 443, protocol: TCP} # Object storage.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: ray
spec:
  podSelector:
    matchLabels: {ray.io/is-ray-node: "yes"}
  policyTypes: [Ingress, Egress]
  ingress:
    # NCCL and torch's rendezvous pick their ports at random and ask for no token.
    - from:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: csan-submitter}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kuberay} # Where the operator is installed.
          podSelector:
            # Helm and kustomize give the operator different names, but the same component.
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
  egress:
    - to:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: mlflow}
      ports: [{port: 5000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: submitter
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: csan-submitter}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {ray.io/node-type: head}
      ports: [{port: 8265}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/is-ray-node: "yes"}
      ports: [{port: 5000}]
  egress:
    - ports: [{port: 5432}] # PostgreSQL.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: search
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: csan-search}
  policyTypes: [Ingress]
  ingress:
    # Give this label to the namespace of your ingress controller, or of the programs that search.
    - from:
        - namespaceSelector:
            matchLabels: {csan-search-client: "yes"}
      ports: [{port: 8000}]
