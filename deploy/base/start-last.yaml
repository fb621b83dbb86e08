# A merge puts the sidecar first among the init containers. As the last, it starts after any that
# it may need, such as a database proxy, and stops before them.
- {op: test, path: /spec/template/spec/initContainers/0/name, value: statelatch}
- op: move
  from: /spec/template/spec/initContainers/0
  path: /spec/template/spec/initContainers/-
