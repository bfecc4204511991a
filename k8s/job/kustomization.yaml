# What ../train and ../tune share: a RayJob on its own copy of ../cluster. Not to be applied by itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cluster, rayjob.yaml]
components: [../site]
patches:
  # The RayCluster is only copied from, and this keeps it out of the output.
  - patch: |-
      apiVersion: ray.io/v1
      kind: RayCluster
      metadata:
        name: csan
        annotations: {config.kubernetes.io/local-config: "true"}
    target: {kind: RayCluster}
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.securityContext]
        options: {create: true}
  - source: {kind: RayCluster, fieldPath: spec.headGroupSpec.template.spec.containers.0.securityContext}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.submitterPodTemplate.spec.containers.0.securityContext]
        options: {create: true}
