# What the Job and the CronJob need to start clusters of their own, in a cluster that has the Dask operator.
# Each run creates a DaskCluster with fresh credentials, and deletes it at its end.
apiVersion: v1
kind: ConfigMap
metadata:
  name: foldline
data:
  foldline.toml: |
    [clusters.kubernetes]
    kind = "kubernetes"
    image = "foldline:0.2.0"
    maximum = 8
    cores = 4
    memory = "12GB"
    volumes = { "/data" = "foldline-data" }

    # Needs NVIDIA's device plugin, and the image built with --build-arg GPU=1.
    [clusters.kubernetes-gpu]
    kind = "kubernetes"
    image = "foldline:0.2.0-gpu"
    maximum = 2
    cores = 4
    gpus = 1
    memory = "24GB"
    volumes = { "/data" = "foldline-data" }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: foldline-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: foldline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: foldline
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskworkergroups]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: foldline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: foldline
subjects:
  - kind: ServiceAccount
    name: foldline
