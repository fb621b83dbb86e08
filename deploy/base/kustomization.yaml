# Adds the sidecar to each Deployment or StatefulSet labelled `statelatch: sidecar`. It is a
# component, and cannot be applied alone, because the overlay must say where the ledger is kept.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - service.yaml
  - scorecard.yaml

patches:
  - path: sidecar.yaml
    target: &workloads
      kind: Deployment|StatefulSet
      labelSelector: statelatch=sidecar
  - path: start-last.yaml
    target: *workloads

configMapGenerator:
  - name: statelatch-policy
    files:
      - policy/policy.yaml
      - policy/refunds.proto
    options:
      # Under a fixed name, a change reaches the running pods and replaces none.
      disableNameSuffixHash: true
