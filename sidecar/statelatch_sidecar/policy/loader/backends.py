"""Loading backends, and the bindings of actions to them."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass, replace

from google.protobuf.descriptor import ServiceDescriptor

from statelatch_sidecar.policy import cel_types
from statelatch_sidecar.policy.model import (
    CHECK_FIELDS,
    Backend,
    Binding,
    Endpoint,
    EntityType,
)
from statelatch_sidecar.policy.problems import listing, suggest
from statelatch_sidecar.policy.shapes import MessageShape, Shape, item_of
from statelatch_sidecar.policy.shapes.catalogue import Catalogue
from statelatch_sidecar.policy.shapes.scalars import Scalar
from statelatch_sidecar.policy.syntax import grammar
from statelatch_sidecar.policy.syntax.document import Node
from statelatch_sidecar.policy.syntax.sections import Part
from statelatch_sidecar.policy.urls import (
    BODILESS,
    PLACEHOLDER,
)

_HTTP_CALL = re.compile(r"(GET|POST|PUT|PATCH|DELETE) +((/([\w.~:@-]|\{\w+\})*)+)", re.ASCII)
# The headers that the sidecar or its transport sets.
_OWN_HEADERS = re.compile(
    "statelatch-.*|idempotency-key|trace(parent|state)|grpc-.*|.*-bin"
    "|host|connection|upgrade|te|content-(length|type)|(accept|content|transfer)-encoding"
)


def load_backends(node: Node, types: Catalogue) -> dict[str, Backend]:
    return {name: _backend(name, entry, types) for name, entry in node.named().items()}


def _backend(name: str, node: Node, types: Catalogue) -> Backend:
    part = grammar.BACKEND.read(node)
    address = re.fullmatch(grammar.ADDRESS_PATTERN, part["address"].text(), re.ASCII)
    if part["address"].text() and not address:
        part["address"].fail("an address comes from the environment; write it as `$VARIABLE`")
    service = types.protos.services.get(part["service"].one_of(types.protos.services, "service"))
    circuit = grammar.CIRCUIT.read(part["circuit"])
    broken = part["service"] and service is None
    return Backend(
        name=name,
        service=service,
        address_variable=address[1].strip("{}") if address else "",
        headers={key.lower(): _header(value) for key, value in part["headers"].mapping().items()},
        check=_check(part["check"], service, types) if part["check"] and not broken else None,
        failures=circuit.count("failures"),
        cool_off_us=circuit.duration_us("cool_off"),
    )


def _header(node: Node) -> string.Template:
    name, value = node.key.text().lower(), string.Template(node.text().strip())
    if not re.fullmatch("[a-z0-9_.-]+", name) or _OWN_HEADERS.fullmatch(name):
        node.key.fail(f"`{name}` is not a header that a policy can set")
    elif not value.is_valid():
        node.fail("`$` starts a variable, as in `Bearer $TOKEN`; write `$$` for the sign itself")
    elif name == "authorization" and not value.get_identifiers():
        node.fail("the ledger stores the policy, so take a secret from a variable: `Bearer $TOKEN`")
    return value


def _check(node: Node, service: ServiceDescriptor | None, types: Catalogue) -> Endpoint | None:
    check = _endpoint(node, service, types)
    if check and check.request and check.response:
        passed = check.response.by_json_name.get("passed")
        asked = check.request.by_json_name
        if passed is None or passed.shape.cel_type != cel_types.BOOL:
            node.fail(f"a check answers with `bool passed`, which {check.response.cel_type} lacks")
        elif any(
            n not in CHECK_FIELDS or f.shape.cel_type != cel_types.STRING for n, f in asked.items()
        ):
            node.fail(f"a check's request may have only the strings {listing(CHECK_FIELDS)}")
    elif check and PLACEHOLDER.search(check.path):
        node.fail("a check has no params to put in its path")
    return check


def _endpoint(node: Node, service: ServiceDescriptor | None, types: Catalogue) -> Endpoint | None:
    if service is None:
        if call := _HTTP_CALL.fullmatch(node.text()):
            return Endpoint(call[2], call[1])
        if node.text():
            example = "`POST /orders/{order_id}/refund`"
            node.fail(f"expected a method and a path, as {example}; a gRPC backend has a `service`")
        return None
    methods = {method.name: method for method in service.methods}
    method = methods.get(node.one_of(methods, f"method of {service.full_name}"))
    if method is None:
        return None
    if method.client_streaming or method.server_streaming:
        node.fail(f"`{method.name}` streams; an action needs a unary method")
    request, response = types.message(method.input_type), types.message(method.output_type)
    return Endpoint(f"/{service.full_name}/{method.name}", "", request, response)


@dataclass(frozen=True)
class BindingLoader:
    """Reads the keys of one action that say how the sidecar runs it."""

    part: Part
    types: Catalogue
    entities: Mapping[str, EntityType | None]
    params: Shape
    lookup: bool

    def binding(self, backends: Mapping[str, Backend], timeout_us: int) -> Binding | None:
        part = self.part
        if not part["backend"]:
            for key in (key for key in grammar.BINDING.keys if part[key]):
                part[key].key.fail(f"`{key}` is for an action with a `backend`")
            return None
        if not part["call"]:
            part["backend"].fail("`call` is missing: name the backend's method, or method and path")
        if part["fallback"] and not self.lookup:
            part["fallback"].key.fail("only a lookup can fall back on an earlier result")
        backend, reads = backends.get(part["backend"].one_of(backends, "backend")), self._reads()
        endpoint = _endpoint(part["call"], backend.service, self.types) if backend else None
        if backend is None or endpoint is None:
            return None
        if endpoint.request:
            self._check_request(endpoint.request, reads)
        else:
            self._check_path(endpoint, reads)
        return Binding(
            backend=backend,
            endpoint=replace(
                endpoint, wraps=bool(reads) or endpoint.request not in (None, self.params)
            ),
            reads=reads,
            reads_secrets=any(
                entity.shape.by_json_name[field].secrets
                for name, entity in self.entities.items()
                for field in reads.get(name, ())
                if entity
            ),
            repeatable=part["idempotent"].flag() or self.lookup,
            attempts=part.count("attempts"),
            attempt_timeout_us=part.duration_us("attempt_timeout") or timeout_us,
            fallback_us=part.duration_us("fallback"),
        )

    def result(self, binding: Binding | None, declared: Shape) -> Shape:
        """Return the result's shape: a gRPC method's response, or else the declared one."""
        response = binding.endpoint.response if binding else None
        if response and self.part["result"] and response is not declared:
            self.part["result"].fail(f"the method returns {response.cel_type}; name that, or none")
        return response or declared

    def _reads(self) -> dict[str, tuple[str, ...]]:
        known = {
            f"{name}.{field.name}": (name, field.json_name)
            for name, entity in self.entities.items()
            for field in (entity.shape.fields.values() if entity else ())
        }
        reads: dict[str, tuple[str, ...]] = {}
        for path in self.part["reads"].some_of(known, "entity field"):
            name, field = known[path]
            reads[name] = (*reads.get(name, ()), field)
        return reads

    def _check_request(self, request: MessageShape, reads: Mapping[str, object]) -> None:
        if request is self.params and not reads:
            return
        wanted = {
            name: entity.shape for name, entity in self.entities.items() if entity and name in reads
        }
        given = {name: field.shape for name, field in request.by_json_name.items()}
        expected = {"params": self.params, **wanted} if self.part["params"] else wanted
        if given != expected:
            fields = listing(f"{shape.cel_type} {name}" for name, shape in expected.items())
            either = "the action's `params`, or " if self.part["params"] and not reads else ""
            problem = f"the method takes {request.cel_type}, which must be {either}a message"
            self.part["call"].fail(f"{problem} with {f'just {fields}' if fields else 'no fields'}")

    def _check_path(self, endpoint: Endpoint, reads: Mapping[str, object]) -> None:
        node = self.part["call"]
        fields = self.params.by_json_name if isinstance(self.params, MessageShape) else {}
        fit = [n for n, f in fields.items() if f.required and isinstance(f.shape, Scalar)]
        for name in PLACEHOLDER.findall(endpoint.path):
            if name not in fit:
                node.fail(f"`{name}` is not a required param with one value; {suggest(name, fit)}")
        if endpoint.verb in BODILESS:
            if reads:
                node.fail(f"{endpoint.verb} has no body to carry `reads`; use POST")
            for name, field in fields.items():
                if not isinstance(item_of(field.shape), Scalar):
                    node.fail(f"a query cannot carry the param `{name}`; use POST")
