# This pod holds 8Gi. The init container has finished before the others start, so they use its room again.
apiVersion: v1
kind: Pod
metadata: {name: init-and-sidecar}
spec:
  initContainers:
    - name: convert
      image: gpuslice.local/workload:dev
      command: [echo, converted]
      resources:
        limits: {gpuslice.io/memory: 8Gi}
    - name: sidecar
      image: gpuslice.local/workload:dev
      restartPolicy: Always
      command: [sleep, infinity]
      resources:
        limits: {gpuslice.io/memory: 1Gi}
  containers:
    - name: main
      image: gpuslice.local/workload:dev
      command: [sleep, infinity]
      resources:
        limits: {gpuslice.io/memory: 6Gi}
