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
      containers:
        - name: agent
          image: agent
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
