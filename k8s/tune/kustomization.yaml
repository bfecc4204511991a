# A tuning campaign. Its file comes from the image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../job]
patches:
  - target: {kind: RayJob}
    patch: |-
      - {op: replace, path: /metadata/name, value: tune}
      - op: add
        path: /spec/entrypoint
        value: >-
          csan tune s3://YOUR_BUCKET/datasets/xmedianet --storage s3://YOUR_BUCKET/runs
          --name xmedianet-tune --campaign /opt/csan/tune/xmedianet.yaml --device gpu
