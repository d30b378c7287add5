"""A real Kubernetes cluster with simulated GPUs, on one machine."""
