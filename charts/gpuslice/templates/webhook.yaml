{{- $port := (include "gpuslice.ports" . | fromYaml).webhookPort }}
apiVersion: v1
kind: Service
metadata:
  name: gpuslice-webhook
  namespace: {{ .Release.Namespace }}
spec:
  selector: {{- include "gpuslice.selector" "scheduler" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: {{ $port }}}
---
# The webhook fills this with a certificate of its own making, and puts that in caBundle below.
apiVersion: v1
kind: Secret
metadata:
  name: gpuslice-webhook
  namespace: {{ .Release.Namespace }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslice-webhook
webhooks:
  - name: pods.gpuslice.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    clientConfig:
      service: {name: gpuslice-webhook, namespace: {{ .Release.Namespace }}, path: /admit}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    # The API server evaluates this itself, so other pods never depend on our being up.
    matchConditions:
      - name: asks-for-a-gpu
        expression: >-
          (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c,
            c.?resources.?limits.orValue({}).exists(name, name.lowerAscii().startsWith('gpuslice')) ||
            c.?resources.?requests.orValue({}).exists(name, name.lowerAscii().startsWith('gpuslice'))) ||
          object.metadata.?annotations.orValue({}).exists(name, name.startsWith('gpuslice.io/')) ||
          object.metadata.?labels.orValue({}).exists(name,
            name in ['gpuslice.io/memory', 'gpuslice.io/compute', 'gpuslice.io/percent', 'gpuslice.io/gpu'])
