"""A thin Kubernetes API client."""
