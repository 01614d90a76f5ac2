apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../cpu]
images:
  - {name: adsight, newTag: gpu}
patches:
  - target: {kind: Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/resources/limits
        value: {cpu: "16", memory: 24Gi, nvidia.com/gpu: 1}
      - op: replace
        path: /spec/template/spec/volumes/0/emptyDir/sizeLimit
        value: 4Gi
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - op: replace
        path: /spec/metrics/0/pods/target/averageValue
        value: "15"
