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
      # The agent and then the sidecar must stop within this, so keep it above the longest
      # `timeout` of an action.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        # Lets the sidecar write to its claim. Any group serves.
        fsGroup: 65532
        # Otherwise each mount would open the ledger and admin.token to that group.
        fsGroupChangePolicy: OnRootMismatch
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
