"""One attempt to reach a backend, and what is known when it fails."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from statelatch_sidecar.domain.commands import Packed
from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.policy.model import Endpoint

# The result as text, `UNREADABLE`, or the size of a result that is too large.
BackendResult: TypeAlias = str | Packed | int
# It fits no action's type. The bytes are not kept, because a secret in them could not be found.
UNREADABLE = Packed("unreadable", b"")


class CallFailure(Exception):
    """An attempt that gave no result.

    The text is the sidecar's own. `detail` is the backend's, and may quote anything.
    """

    # What the circuit breaker is told: that the backend works, that it does not, or nothing.
    healthy: bool | None = False

    def __init__(self, text: str, detail: str = "", retry_after_s: float | None = None) -> None:
        super().__init__(text)
        self.detail = detail
        # The wait that the backend asked for. Infinity means that it wants no further attempt.
        self.retry_after_s = retry_after_s


class NeverSent(CallFailure):
    """The backend could not be reached, so the call certainly never left."""


class Unsendable(CallFailure):
    """The call cannot be made at all, which is no fault of the backend's."""

    healthy = None


class Rejected(CallFailure):
    """The backend works, and said no."""

    healthy = True


class Conflict(Rejected):
    """A refusal that may instead mean that an earlier attempt under the same key still runs."""


class Declined(CallFailure):
    """The backend did nothing, because it is overloaded or wrongly set up."""


class Throttled(Declined):
    """The backend did nothing, because of a rate limit, which may be one customer's alone."""

    healthy = None


class Lost(CallFailure):
    """The call may have had its effect."""


class Busy(Lost):
    """The call may have had its effect, and the backend is up: at work on it, or at a limit."""

    healthy = None


class StillRunning(Busy):
    """The backend is still at work on an earlier attempt under the same idempotency key."""


class BackendRequest(NamedTuple):
    """What a transport needs to make one call."""

    endpoint: Endpoint
    params: dict[str, Json]
    # By entity, the fields that the action `reads`.
    facts: dict[str, Json]
    headers: Mapping[str, str]
    # The backend's known paths, to which no param may lead the call.
    routes: Sequence[str] = ()


class Transport(Protocol):
    """A connection to one backend."""

    async def send(self, request: BackendRequest, timeout_s: float) -> BackendResult:
        """Make one attempt. Raises `CallFailure`, and nothing else but a cancellation."""

    async def close(self) -> None: ...
