"""What callers ask of the engine. A command is stored, so that its records can be derived again."""

from typing import Any, TypeAlias

from statelatch_sidecar.domain.values import Frozen

USER_MESSAGE = "user_message"


class Packed(Frozen, frozen=True):
    """A serialized message and its full type name: the content of an `Any`."""

    type_name: str
    data: bytes


class Open(Frozen, frozen=True, tag="open"):
    session_id: str
    # Chance comes in with the command, which keeps the engine deterministic.
    salt: bytes
    subject: str = ""
    attributes: dict[str, str] = {}


class Close(Frozen, frozen=True, tag="close"):
    session_id: str


class Propose(Frozen, frozen=True, tag="propose"):
    """A call when `model_output` is None, otherwise raw output that should hold one."""

    session_id: str
    decision_id: str
    request_id: str = ""
    turn_id: str = ""
    action: str = ""
    params_json: str | None = None
    packed: Packed | None = None
    model_output: str | None = None
    # Set, in place of the content, when that was past its limit.
    oversize_bytes: int = 0
    confidence: float | None = None
    risk: dict[str, float] = {}
    expected_fingerprint: str = ""
    validate_only: bool = False
    # The call is from a recording, so it ran whatever the verdict, and gets a grant to settle.
    recorded: bool = False


class Report(Frozen, frozen=True, tag="report"):
    """Exactly one member besides the id is set."""

    decision_id: str
    result_text: str | None = None
    packed: Packed | None = None
    oversize_bytes: int = 0
    error: str | None = None
    unknown: str | None = None


class SendEvent(Frozen, frozen=True, tag="send_event"):
    session_id: str
    decision_id: str
    event: str
    request_id: str = ""
    data_json: str | None = None
    packed: Packed | None = None
    oversize_bytes: int = 0


class Expire(Frozen, frozen=True, tag="expire"):
    """End the session's grants and reviews whose time is up."""

    session_id: str


class GetSession(Frozen, frozen=True, tag="get_session"):
    session_id: str


class GetDecision(Frozen, frozen=True, tag="get_decision"):
    decision_id: str


def bounded(limit_bytes: int, **member: str | Packed) -> dict[str, Any]:
    """A command's one member of content or, when that is past its limit, only its size."""
    [content] = member.values()
    size_bytes = len(content.encode() if isinstance(content, str) else content.data)
    return {"oversize_bytes": size_bytes} if size_bytes > limit_bytes else member


Command: TypeAlias = Open | Close | Propose | Report | SendEvent | Expire | GetSession | GetDecision
