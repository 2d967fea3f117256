# Runs /data/job.toml. Apply setup.yaml first.
apiVersion: batch/v1
kind: Job
metadata:
  name: foldline-job
spec:
  ttlSecondsAfterFinished: 3600
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: foldline
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: foldline
          image: foldline:0.2.0
          args: [--cluster, kubernetes, submit, /data/job.toml, --wait]
          env:
            - {name: FOLDLINE_CONFIG, value: /etc/foldline/foldline.toml}
            # With these two, the cluster is deleted when this pod is.
            - {name: FOLDLINE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: FOLDLINE_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/foldline}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: foldline-data}}
        - {name: settings, configMap: {name: foldline}}
