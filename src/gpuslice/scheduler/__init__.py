"""The extender that a stock kube-scheduler asks for a node and its GPUs."""
