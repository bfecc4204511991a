# One training run. It goes on with four workers while a machine is lost.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../job]
patches:
  - target: {kind: RayJob}
    patch: |-
      - {op: replace, path: /metadata/name, value: train}
      - op: add
        path: /spec/entrypoint
        value: >-
          csan train s3://YOUR_BUCKET/datasets/xmedianet --storage s3://YOUR_BUCKET/runs
          --name xmedianet-csan --workers 4-8 --device gpu
