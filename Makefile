PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
PYTHON_STUBS := clients/python/statelatch/v1 sidecar/statelatch_sidecar/policy/proto examples/ordering
OTHER_STUBS := clients/typescript/src/gen clients/typescript/examples/gen \
	clients/go/v1 clients/go/examples/orderingv1
NODE_MODULES := clients/typescript/node_modules/.package-lock.json
OIDC_PROVIDER := tests/support/oidc-provider/node_modules/.package-lock.json
MCP_TOOLS := tests/support/mcp-tools/node_modules/.package-lock.json
JAVA_EXAMPLE := clients/java/example/target/example.jar
ADAPTERS := .venv-adapters
RELEASED := proto/released.binpb

.PHONY: install demo demo-console test lint lint-clients bench bench-faults eval typescript java
.PHONY: bench-relative bench-finding bench-kills bench-overload fuzz soak oidc-provider mcp-tools
.PHONY: test-sidecar test-adapters generate check-generated check-breaking release-contract

install: .venv/installed

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Statelatch needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python .venv --editable '.[dev]'
	@touch $@

# The product without the tools that test it.
.venv/product: pyproject.toml | $(UV)
	$(UV) pip install --quiet --python .venv --editable .
	@touch $@

demo: .venv/product
	$(BIN)/python examples/ordering/demo.py

demo-console: .venv/product
	$(BIN)/python examples/ordering/office.py $(ARGS)

test: test-sidecar test-adapters

test-sidecar: install
	$(BIN)/pytest -n 4 --dist loadfile

# The sidecar's pins conflict with some frameworks', so these have the client alone beside them.
$(ADAPTERS)/installed: tests/adapters/requirements.txt clients/python/pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(ADAPTERS)
	$(UV) pip install --quiet --python $(ADAPTERS) --editable clients/python --requirements $<
	@touch $@

test-adapters: install $(ADAPTERS)/installed
	$(ADAPTERS)/bin/pytest tests/adapters

lint: install $(ADAPTERS)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-executable $(ADAPTERS)/bin/python --config-file clients/python/pyproject.toml clients/python/statelatch
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code

# Maven's build is Java's lint: it compiles the example with -Xlint:all -Werror.
lint-clients: $(NODE_MODULES) java
	cd clients/typescript && npm run --silent lint
	cd clients/go && go vet ./... && ! gofmt -l . | grep .

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --silent

# The tests of single sign-on run this provider, and make it themselves.
oidc-provider: $(OIDC_PROVIDER)

# MCP's conformance suite and reference servers, for the gateway's tests.
mcp-tools: $(MCP_TOOLS)

typescript: clients/typescript/dist/built

clients/typescript/dist/built: $(NODE_MODULES) clients/typescript/tsconfig.json \
		$(shell find $(addprefix clients/typescript/,src examples test))
	cd clients/typescript && npm run --silent build
	@touch $@

java: $(JAVA_EXAMPLE)

$(JAVA_EXAMPLE): $(wildcard proto/statelatch/v1/*.proto examples/ordering/*.proto \
		clients/java/pom.xml clients/java/*/pom.xml clients/java/example/src/*/java/*.java)
	mvn --batch-mode --quiet --file clients/java package
	@touch $@

soak: install
	$(BIN)/python -m tests.simulation $(ARGS)

bench: install .venv-peers/installed
	$(BIN)/python -m benchmarks.speed $(ARGS)

.venv-peers/installed: benchmarks/speed/peers/requirements.txt | $(UV)
	$(PYTHON) -m venv --without-pip .venv-peers
	$(UV) pip install --quiet --python .venv-peers --compile-bytecode -r $<
	@touch $@

bench-relative: install
	$(BIN)/python -m benchmarks.relative $(ARGS)

bench-finding: install
	$(BIN)/python -m benchmarks.finding $(ARGS)

bench-faults: install
	$(BIN)/python -m benchmarks.faults $(ARGS)

bench-kills: install
	$(BIN)/python -m benchmarks.faults.kills $(ARGS)

bench-overload: install
	$(BIN)/python -m benchmarks.faults.overload $(ARGS)

HARNESSES ?= model_output params transcripts policies cursors

fuzz: install
	$(UV) pip install --quiet --python .venv -r tests/fuzz/requirements.txt
	for harness in $(HARNESSES); do $(BIN)/python -m tests.fuzz $$harness $(ARGS) || exit; done

eval: install
	$(UV) pip install --quiet --python .venv -r evaluation/requirements.txt
	$(BIN)/python -m evaluation $(ARGS)

# Generated code refuses a runtime older than its generator, so the generator is the oldest
# release that the client supports, in an environment of its own.
.venv-generate/installed: | $(UV)
	$(PYTHON) -m venv --without-pip .venv-generate
	$(UV) pip install --quiet --python .venv-generate grpcio-tools==1.71.0 mypy-protobuf==3.6.0
	@touch $@

.venv-generate/go-plugins: export GOBIN := $(CURDIR)/.venv-generate/bin
.venv-generate/go-plugins: Makefile .venv-generate/installed
	go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	@touch $@

PROTOC := PATH="$(CURDIR)/.venv-generate/bin:$$PATH" python -m grpc_tools.protoc

# Python's gRPC plugin is built into its protoc, where buf cannot call it. Maven generates Java.
generate: install .venv-generate/installed .venv-generate/go-plugins $(NODE_MODULES)
	rm -rf $(addsuffix /*_pb2*,$(PYTHON_STUBS)) $(OTHER_STUBS)
	$(PROTOC) -Iproto --python_out=clients/python --mypy_out=quiet:clients/python proto/statelatch/v1/*.proto
	$(PROTOC) -Iproto --grpc_python_out=clients/python --mypy_grpc_out=quiet:clients/python proto/statelatch/v1/*_service.proto
	$(PROTOC) -Isidecar --python_out=sidecar --mypy_out=quiet:sidecar sidecar/statelatch_sidecar/policy/proto/*.proto
	$(BIN)/buf generate
	$(BIN)/python clients/image.py .venv-generate/ordering.binpb examples/ordering/ordering.proto
	$(BIN)/buf generate --template buf.gen.ordering.yaml

check-generated: generate
	@stale="$$(git status --porcelain -- $(PYTHON_STUBS:%='%/*_pb2*') $(OTHER_STUBS))"; \
	test -z "$$stale" || { echo "$$stale"; echo "Generated code is stale: run make generate and commit it."; exit 1; }

check-breaking: install
	$(BIN)/buf breaking --against $(RELEASED)

# Run this at a release, and only then: it makes the contract as it stands the one to keep.
release-contract: install
	$(BIN)/buf build --exclude-source-info --output $(RELEASED)
