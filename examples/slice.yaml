apiVersion: v1
kind: Pod
metadata: {name: slice}
spec:
  containers:
    - name: main
      image: gpuslice.local/workload:dev
      command: [sleep, infinity]
      resources:
        limits: {gpuslice.io/memory: 6Gi, gpuslice.io/compute: 30}
