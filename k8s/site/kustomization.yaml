# What differs between installations. Every other folder includes it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: csan
images:
  - name: csan-dist # Built from cluster/Dockerfile.
    newName: YOUR_REGISTRY/csan-dist
    newTag: 0.3.0
  - name: csan-mlflow # Built from mlflow/Dockerfile.
    newName: YOUR_REGISTRY/csan-mlflow
    newTag: 0.3.0
