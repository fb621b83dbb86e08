apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  labels:
    statelatch: sidecar
spec:
  replicas: 3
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
      containers:
        - name: agent
          image: agent
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
