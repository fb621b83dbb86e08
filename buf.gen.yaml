# The contract's stubs for TypeScript and Go. `make generate` installs the plugins.
version: v2
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
  - local: .venv-generate/bin/protoc-gen-go
    out: clients/go
    opt: module=statelatch
  - local: .venv-generate/bin/protoc-gen-go-grpc
    out: clients/go
    opt: module=statelatch
