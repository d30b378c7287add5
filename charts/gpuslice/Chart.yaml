apiVersion: v2
name: gpuslice
description: Share GPUs between Kubernetes pods
type: application
version: 0.1.0
appVersion: 0.1.0
# Webhook match conditions are stable from 1.30, and CDI devices from device plugins from 1.31.
kubeVersion: ">=1.31.0-0"
