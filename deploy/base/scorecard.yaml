# Prints yesterday's health scores, and mails them if the Secret `statelatch-mail` exists.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: statelatch-scorecard
spec:
  schedule: "15 0 * * *"
  # The scorecard's days are UTC's.
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A run that cannot read one instance still mails the rest, so a retry would mail twice.
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
            fsGroup: 65532
          containers:
            - name: scorecard
              image: statelatch
              # One address for each ledger.
              args: [scorecard, --day, yesterday, "statelatch:7433"]
              env:
                - {name: STATELATCH_TOKEN_FILE, value: /etc/statelatch/token/scorecard.token}
                - {name: STATELATCH_CA_FILE, value: /etc/statelatch/tls/ca.crt}
              envFrom:
                - secretRef: {name: statelatch-mail, optional: true}
              resources:
                requests: {cpu: 100m, memory: 64Mi}
                limits: {memory: 256Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                readOnlyRootFilesystem: true
              volumeMounts:
                - {name: token, mountPath: /etc/statelatch/token, readOnly: true}
                - {name: authority, mountPath: /etc/statelatch/tls, readOnly: true}
          volumes:
            - name: token
              secret:
                secretName: statelatch-tokens
                items: [{key: scorecard.token, path: scorecard.token}]
                defaultMode: 0440
            - name: authority
              secret:
                secretName: statelatch-tls
                items: [{key: ca.crt, path: ca.crt}]
