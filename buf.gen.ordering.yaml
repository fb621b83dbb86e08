# The messages of examples/ordering, for the typed examples. Copy this for your own policy.
version: v2
inputs:
  - binary_image: .venv-generate/ordering.binpb
    paths: [ordering.proto]
    # The sidecar enforces these rules. Without them, the stubs import nothing of protovalidate.
    exclude_types: [buf.validate.field, buf.validate.message, buf.validate.oneof]
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/examples/gen
    opt: [target=ts, import_extension=js]
  - local: .venv-generate/bin/protoc-gen-go
    out: clients/go/examples/orderingv1
    opt: [paths=source_relative, Mordering.proto=statelatch/examples/orderingv1]
  - protoc_builtin: python
    protoc_path: [.venv-generate/bin/python, -m, grpc_tools.protoc]
    out: examples/ordering
  - local: .venv-generate/bin/protoc-gen-mypy
    out: examples/ordering
    opt: quiet
