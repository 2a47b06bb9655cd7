{{- if include "rdma.checkSchedule" . }}
{{- $name := include "rdma.checkName" . | quote }}
{{- $labels := include "rdma.labels" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "rdma.checkNamespace" . | quote }}
  labels:
    {{- $labels | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
---
# It is not in the namespace of its pods, so that none of those can take its account.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  schedule: {{ include "rdma.checkSchedule" . | quote }}
  # A Lease keeps the runs apart. With Forbid, a Job whose node has died would never finish, and no later one would start.
  concurrencyPolicy: Allow
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 1
  jobTemplate:
    spec:
      # The next run tries again. One that hangs must not keep the Lease for ever.
      backoffLimit: 0
      activeDeadlineSeconds: 7200
      template:
        metadata:
          labels:
            {{- $labels | nindent 12 }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          # This is the time that it may take to delete its pods.
          terminationGracePeriodSeconds: 150
          {{- include "rdma.checkPlacement" . | nindent 10 }}
          securityContext:
            runAsNonRoot: true
            {{- /* OpenShift chooses the user itself, and refuses this one. */}}
            {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
            runAsUser: 65534
            {{- end }}
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: check
              image: {{ include "rdma.image" . | quote }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              command:
                - /bin/scheduled-check
              args:
                - {{ printf "--image=%s" .Values.check.image | quote }}
                - --namespace={{ include "rdma.checkNamespace" . }}
                - --max-age={{ include "rdma.checkMaxAgeSeconds" . }}s
                - --cordon={{ .Values.check.cordon | default false }}
                {{- range include "rdma.pools" . | fromJson | keys | sortAlpha }}
                - {{ printf "--pool=%s" . | quote }}
                {{- end }}
              {{- with .Values.extraEnv }}
              env:
                {{- toYaml . | nindent 16 }}
              {{- end }}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop:
                    - ALL
{{- end }}
