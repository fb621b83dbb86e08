"""The domain's enums as the contract's, which has the same names behind a prefix."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from statelatch.v1 import audit_service_pb2, decision_pb2, record_pb2, session_pb2
from statelatch_sidecar.domain.decision import Effect, Outcome, Reason, Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.incidents import Incident
from statelatch_sidecar.domain.record import Kind, Source
from statelatch_sidecar.domain.session import HoldCause


def _numbers(ours: type[Enum], theirs: Any) -> dict[Any, Any]:
    prefix = theirs.Name(0).removesuffix("UNSPECIFIED")
    return {None: 0} | {member: theirs.Value(prefix + member.name) for member in ours}


VERDICT = _numbers(Verdict, decision_pb2.Verdict)
REASON = _numbers(Reason, decision_pb2.Reason)
EFFECT = _numbers(Effect, decision_pb2.Effect)
OUTCOME = _numbers(Outcome, decision_pb2.Outcome)
KIND = _numbers(Kind, record_pb2.RecordKind)
SOURCE = _numbers(Source, record_pb2.Source)
INCIDENT = _numbers(Incident, audit_service_pb2.Incident)
HOLD_CAUSE = _numbers(HoldCause, session_pb2.HoldCause)


def members(name: str, numbers: dict[Any, int], asked: Iterable[int]) -> frozenset[str]:
    """Return the members that a request's list of enum values names. Raises `CallError`."""
    known = {number: member for member, number in numbers.items() if member}
    if not set(asked) <= known.keys():
        message = f"`{name}` holds a value that is unspecified, or unknown to this release"
        raise CallError(Cause.INVALID_REQUEST, message)
    return frozenset(known[number] for number in asked)
