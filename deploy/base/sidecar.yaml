# A patch. Its kind and name count for nothing: kustomization.yaml chooses the workloads.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        statelatch: sidecar
    spec:
      # The agent and then the sidecar must stop within this, so keep it above the longest
      # `timeout` of an action.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        # The group of the volumes, and so of the socket. Both containers are in it.
        fsGroup: 65532
        # Otherwise each mount would open the ledger and admin.token to that group.
        fsGroupChangePolicy: OnRootMismatch

      initContainers:
        - name: statelatch
          image: statelatch
          # A native sidecar: it starts before the agent, and is stopped after it.
          restartPolicy: Always
          # Connecting to a socket takes the right to write it. The usual mask would deny that to
          # an agent that runs as another user.
          command: [sh, -c, umask 007 && exec statelatch serve]
          env:
            - {name: STATELATCH_POLICY, value: /etc/statelatch/policy}
            - {name: STATELATCH_LISTEN, value: "unix:/run/statelatch/agent.sock 0.0.0.0:7433"}
            - {name: STATELATCH_HEALTH_LISTEN, value: "0.0.0.0:7434"}
            - {name: STATELATCH_METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: STATELATCH_ROSTER, value: /etc/statelatch/roster/roster.yaml}
            - {name: STATELATCH_TLS_CERT, value: /etc/statelatch/tls/tls.crt}
            - {name: STATELATCH_TLS_KEY, value: /etc/statelatch/tls/tls.key}
            # A mesh's proxy and `kubectl port-forward` both call from loopback.
            - {name: STATELATCH_LOCAL_AGENT, value: "off"}
          ports:
            - containerPort: 7433
            - containerPort: 9464
          startupProbe:
            grpc: {port: 7434}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            grpc: {port: 7434}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            # This name stays SERVING while the database is away, which no restart would mend.
            grpc: {port: 7434, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # From docs/measurements.md. A CPU limit would stall every decision in the pod.
          resources:
            requests: {cpu: 150m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          # No `subPath`: a file mounted that way never sees an update.
          volumeMounts:
            - {name: statelatch-policy, mountPath: /etc/statelatch/policy, readOnly: true}
            - {name: statelatch-roster, mountPath: /etc/statelatch/roster, readOnly: true}
            - {name: statelatch-tls, mountPath: /etc/statelatch/tls, readOnly: true}
            - {name: statelatch-socket, mountPath: /run/statelatch}
            - {name: statelatch-data, mountPath: /var/lib/statelatch}
            # A policy's protos are compiled here.
            - {name: statelatch-tmp, mountPath: /tmp}

      containers:
        - name: agent
          env:
            - {name: STATELATCH_SIDECAR, value: "unix:/run/statelatch/agent.sock"}
            - {name: STATELATCH_TOKEN_FILE, value: /etc/statelatch/token/agent.token}
          volumeMounts:
            - {name: statelatch-socket, mountPath: /run/statelatch, readOnly: true}
            - {name: statelatch-agent-token, mountPath: /etc/statelatch/token, readOnly: true}

      # The overlay adds `statelatch-data`.
      volumes:
        - name: statelatch-policy
          configMap: {name: statelatch-policy}
        - name: statelatch-roster
          secret:
            secretName: statelatch-tokens
            items: [{key: roster.yaml, path: roster.yaml}]
        - name: statelatch-agent-token
          secret:
            secretName: statelatch-tokens
            items: [{key: agent.token, path: agent.token}]
            defaultMode: 0440
        - name: statelatch-tls
          secret: {secretName: statelatch-tls, defaultMode: 0440}
        - name: statelatch-socket
          emptyDir: {}
        - name: statelatch-tmp
          emptyDir: {}
