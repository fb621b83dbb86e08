# For reviewers, auditors and Prometheus. The agent uses the socket.
apiVersion: v1
kind: Service
metadata:
  name: statelatch
  labels:
    app.kubernetes.io/name: statelatch
spec:
  clusterIP: None
  # The ledger and the metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  selector:
    statelatch: sidecar
  ports:
    - {name: tls, port: 7433}
    - {name: metrics, port: 9464}
