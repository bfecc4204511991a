# A standing GPU cluster, for `ray job submit`. The RayJobs take their clusters from here too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [raycluster.yaml]
components: [../site]
