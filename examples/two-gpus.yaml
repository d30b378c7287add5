# 4Gi on each of two different cards of one node.
apiVersion: v1
kind: Pod
metadata: {name: two-gpus}
spec:
  containers:
    - name: main
      image: gpuslice.local/workload:dev
      command: [sleep, infinity]
      resources:
        limits: {gpuslice.io/gpu: 2, gpuslice.io/memory: 4Gi}
