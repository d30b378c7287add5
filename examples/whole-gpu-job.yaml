# A count alone means whole GPUs, which nobody else shares. They come back when the Job finishes.
apiVersion: batch/v1
kind: Job
metadata: {name: whole-gpu}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: gpuslice.local/workload:dev
          command: [python, -c, "import pynvml; pynvml.nvmlInit(); print(pynvml.nvmlDeviceGetCount(), 'GPU')"]
          resources:
            limits: {gpuslice.io/gpu: 1}
