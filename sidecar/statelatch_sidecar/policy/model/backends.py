"""The services that the sidecar calls itself, and how an action is bound to one."""

import string
from collections.abc import Mapping
from dataclasses import dataclass

from google.protobuf.descriptor import ServiceDescriptor

from statelatch_sidecar.policy.shapes import (
    MessageShape,
)

# What a backend's `check` may ask for.
CHECK_FIELDS = ("fingerprint", "session_id", "decision_id", "action")


@dataclass(frozen=True)
class Endpoint:
    """A gRPC method, or an HTTP method and path."""

    # `/package.Service/Method`, or a path in which `{name}` stands for a param.
    path: str
    # Empty for gRPC.
    verb: str = ""
    request: MessageShape | None = None
    response: MessageShape | None = None
    # Its request has a member for `params` and one for each entity, in place of the bare params.
    wraps: bool = False


@dataclass(frozen=True)
class Backend:
    """A service that the sidecar calls itself."""

    name: str
    # None for HTTP.
    service: ServiceDescriptor | None
    # The policy names variables of the environment, and never holds their values.
    address_variable: str
    headers: Mapping[str, string.Template]
    check: Endpoint | None
    # So many failures in a row open its circuit, for the cool-off.
    failures: int
    cool_off_us: int


@dataclass(frozen=True)
class Binding:
    """How the sidecar runs an action."""

    backend: Backend
    endpoint: Endpoint
    # By entity, the JSON names of the fields that the backend receives.
    reads: Mapping[str, tuple[str, ...]]
    reads_secrets: bool
    # It may be sent again even when it may have arrived.
    repeatable: bool
    attempts: int
    attempt_timeout_us: int
    # How old a result may be and still stand in. Zero means no fallback.
    fallback_us: int
