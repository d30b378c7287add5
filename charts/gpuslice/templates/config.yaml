apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuslice
  namespace: {{ .Release.Namespace }}
data:
  settings.json: {{ include "gpuslice.settings" . | fromYaml | toJson | quote }}
  kube-scheduler.json: {{ include "gpuslice.kubeScheduler" . | fromYaml | toJson | quote }}
