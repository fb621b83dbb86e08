apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
  labels:
    statelatch: sidecar
spec:
  # A second replica would have a ledger of its own, with other sessions and separate limits.
  replicas: 1
  serviceName: statelatch
  selector:
    matchLabels:
      app.kubernetes.io/name: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: agent
    spec:
      automountServiceAccountToken: false
      containers:
        - name: agent
          image: agent
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  volumeClaimTemplates:
    - metadata:
        name: statelatch-data
      spec:
        # SQLite's write-ahead log needs a block device: no NFS or SMB.
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
