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
      # An old pod goes first. A new one could wait for ever for a spare GPU.
      - op: replace
        path: /spec/strategy/rollingUpdate
        value: {maxUnavailable: 1, maxSurge: 0}
      # Off the nodes whose driver NVIDIA's feature discovery knows to be too old for CUDA 13.
      - op: add
        path: /spec/template/spec/affinity
        value:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: nvidia.com/cuda.driver-version.major, operator: Gt, values: ["579"]}]
                - matchExpressions: [{key: nvidia.com/cuda.driver-version.major, operator: DoesNotExist}]
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - op: replace
        path: /spec/metrics/0/pods/target/averageValue
        value: "15"
