# A patch. Its kind and name count for nothing: kustomization.yaml chooses the workloads.
# It only adds. The pod's grace period and security context are the workload's own.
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
      initContainers:
        - name: statelatch
          image: statelatch
          # A native sidecar: it starts before the agent, and is stopped after it.
          restartPolicy: Always
          # Connecting to a socket takes the right to write it, and the agent may be any user in
          # any group. Each call still needs a token, and the ledger's files set their own modes.
          command: [sh, -c, umask 0 && exec statelatch serve]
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
          # From docs/reference/measurements.md. A CPU limit would stall every decision in the pod.
          resources:
            requests: {cpu: 150m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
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

      # Only the container that mounts a Secret can read it. The overlay adds `statelatch-data`.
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
        - name: statelatch-tls
          secret: {secretName: statelatch-tls}
        - name: statelatch-socket
          emptyDir: {}
        - name: statelatch-tmp
          emptyDir: {}
