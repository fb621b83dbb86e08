# Any number of pods, with one ledger in a PostgreSQL database of yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - agent.yaml
components:
  - ../base
patches:
  - path: store.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: statelatch=sidecar

# Add `newName`, if your cluster pulls from a registry.
images:
  - {name: statelatch, newTag: 0.1.0}
  - {name: agent, newTag: 0.1.0}
