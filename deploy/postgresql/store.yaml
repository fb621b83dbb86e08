# A JSON patch, because a merge would make the sidecar the first init container again.
- {op: test, path: /spec/template/spec/initContainers/-1/name, value: statelatch}
- op: add
  path: /spec/template/spec/initContainers/-1/env/-
  value:
    name: STATELATCH_STORE
    valueFrom:
      secretKeyRef: {name: statelatch-store, key: url}
# Not PGPASSFILE: libpq ignores a file that others can read, as a Secret's here is.
- op: add
  path: /spec/template/spec/initContainers/-1/env/-
  value:
    name: PGPASSWORD
    valueFrom:
      secretKeyRef: {name: statelatch-store, key: password}

# No ordinary container starts until this probe passes, and the way to the database may lead through
# one, such as a mesh's proxy. The readiness probe keeps traffic away instead.
- {op: remove, path: /spec/template/spec/initContainers/-1/startupProbe}
- op: add
  path: /spec/template/spec/initContainers/-1/livenessProbe/initialDelaySeconds
  value: 120

# It holds only this pod's admin.token.
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: statelatch-data, emptyDir: {}}
