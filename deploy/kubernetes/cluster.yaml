# A standing cluster of fixed size, for a profile of kind "scheduler". Apply setup.yaml first, and make its credentials:
#   openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=foldline -keyout credentials.pem -out credentials.pem
#   kubectl create secret generic foldline-standing --from-file=credentials.pem
# The profile names that file as tls_ca, tls_cert and tls_key.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: foldline
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: scheduler
          image: foldline:0.2.0
          command: &node [python, -m, foldline.platform.clusters.node, --credentials, /run/foldline/credentials.pem]
          args: [0.0.0.0, --port, "8786"]
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          readinessProbe: {tcpSocket: {port: tcp-comm}}
          resources: {requests: {cpu: "1", memory: 4Gi}}
          securityContext: &rights {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: &mounts
            - {name: credentials, mountPath: /run/foldline}
            - {name: data, mountPath: /data}
      volumes: &volumes
        - {name: credentials, secret: {secretName: foldline-standing}}
        - {name: data, persistentVolumeClaim: {claimName: foldline-data}}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: foldline, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: worker
          image: foldline:0.2.0
          command: *node
          # For a GPU in each pod: use the -gpu image, add --gpus, "1" here, and nvidia.com/gpu: 1 to the limits.
          args: ["tls://foldline-scheduler:8786", --processes, "4"]
          resources: {requests: {cpu: "4", memory: 12Gi}, limits: {memory: 12Gi}}
          securityContext: *rights
          volumeMounts: *mounts
      volumes: *volumes
