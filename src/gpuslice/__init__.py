"""Share GPUs between Kubernetes pods."""
