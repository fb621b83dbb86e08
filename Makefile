PYTHON ?= python3
BIN := .venv/bin
GENERATED := clients/python/statelatch/v1 sidecar/statelatch_sidecar/policy/proto

.PHONY: install demo test lint bench eval generate check-generated

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Statelatch needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

demo: install
	$(BIN)/python examples/ordering/demo.py

test: install
	$(BIN)/pytest -n 3 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code

bench: install
	$(BIN)/python -m benchmarks

eval: install
	$(BIN)/pip install --quiet -r evaluation/requirements.txt
	$(BIN)/python -m evaluation $(ARGS)

# Generated code refuses a runtime older than its generator, so the generator is the oldest
# release that the client supports, in an environment of its own.
.venv-generate/installed:
	$(PYTHON) -m venv .venv-generate
	.venv-generate/bin/pip install --quiet grpcio-tools==1.71.0 mypy-protobuf==3.6.0
	@touch $@

PROTOC := PATH="$(CURDIR)/.venv-generate/bin:$$PATH" python -m grpc_tools.protoc

generate: .venv-generate/installed
	rm -f $(addsuffix /*_pb2*,$(GENERATED))
	$(PROTOC) -Iproto --python_out=clients/python --mypy_out=quiet:clients/python proto/statelatch/v1/*.proto
	$(PROTOC) -Iproto --grpc_python_out=clients/python --mypy_grpc_out=quiet:clients/python proto/statelatch/v1/*_service.proto
	$(PROTOC) -Isidecar --python_out=sidecar --mypy_out=quiet:sidecar sidecar/statelatch_sidecar/policy/proto/*.proto

check-generated: generate
	@stale="$$(git status --porcelain -- $(GENERATED))"; \
	test -z "$$stale" || { echo "$$stale"; echo "Generated code is stale: run make generate and commit it."; exit 1; }
