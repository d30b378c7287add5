# Four replicas, each with a quarter of a card's memory and compute, whatever its model.
apiVersion: apps/v1
kind: Deployment
metadata: {name: quarters}
spec:
  replicas: 4
  selector:
    matchLabels: {app: quarters}
  template:
    metadata:
      labels: {app: quarters}
    spec:
      containers:
        - name: main
          image: gpuslice.local/workload:dev
          command: [sleep, infinity]
          resources:
            limits: {gpuslice.io/percent: 25}
