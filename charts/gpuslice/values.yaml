image:
  # Required. Any image in which `python -m gpuslice.agent` runs.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

scheduler:
  replicas: 1
  # The placement policy.
  policy: bestfit
  kubeScheduler:
    repository: registry.k8s.io/kube-scheduler
    # Empty means the cluster's own version.
    tag: ""
    # API calls a second.
    qps: 200
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  # For each of the pod's three containers.
  resources:
    requests:
      cpu: 50m
      memory: 128Mi

agent:
  # Where the NVIDIA driver is on each node: /, or /run/nvidia/driver if the GPU Operator installs it.
  driverRoot: /
  # The folder with nvidia-ctk and nvidia-cdi-hook. Empty looks in the driver root's usr/bin, then in
  # /usr/local/nvidia/toolkit, /usr/bin and /usr/local/bin.
  toolkitDir: ""
  # Kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # In addition to gpuslice.io/node=true.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  resources:
    requests:
      cpu: 50m
      memory: 128Mi

# Simulated GPUs, in place of the nodes' own, for trying gpuslice on a cluster that has none.
simulated:
  enabled: false
  # COUNTxMODEL[@MiB] on each node that is handed over.
  gpus: 2xT4
  # The same by node name, for nodes that differ.
  nodes: {}
