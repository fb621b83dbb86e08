"""One attempt to reach a backend, and what is known when it fails."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeAlias

from statelatch_sidecar.domain.commands import Packed
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.model import Endpoint

# The result as text, `UNREADABLE`, or the size of a result that is too large.
Answer: TypeAlias = str | Packed | int
# It fits no action's type. The bytes are not kept, because a secret in them could not be found.
UNREADABLE = Packed("unreadable", b"")


class CallFailure(Exception):
    """The text is the sidecar's own. `detail` is the backend's, and may quote anything."""

    def __init__(self, text: str, detail: str = "") -> None:
        super().__init__(text)
        self.detail = detail


class NeverSent(CallFailure):
    """The backend could not be reached, so the call certainly never left."""


class Unsendable(CallFailure):
    """The call cannot be made at all, which is no fault of the backend's."""


class Refused(CallFailure):
    """The backend works, and said no."""


class Declined(CallFailure):
    """The backend did nothing, because it is overloaded or wrongly set up."""


class Lost(CallFailure):
    """The call may have had its effect."""


class Request(NamedTuple):
    endpoint: Endpoint
    params: dict[str, Json]
    # By entity, the fields that the action `reads`.
    facts: dict[str, Json]
    headers: Mapping[str, str]


class Transport(Protocol):
    async def send(self, request: Request, timeout_s: float) -> Answer:
        """Raises `CallFailure`, and nothing else but a cancellation."""

    async def close(self) -> None: ...
