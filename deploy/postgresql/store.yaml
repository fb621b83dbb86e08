apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  template:
    spec:
      initContainers:
        - name: statelatch
          env:
            - name: STATELATCH_STORE
              valueFrom:
                secretKeyRef: {name: statelatch-store, key: url}
            # Not PGPASSFILE: libpq ignores a file that a group can read, as a Secret's here is.
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: statelatch-store, key: password}
      volumes:
        # It holds only this pod's admin.token.
        - name: statelatch-data
          emptyDir: {}
