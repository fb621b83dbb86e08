"""Trying a call until it has an outcome, and never again once it may have had its effect."""

import asyncio
import math
from typing import Any

import tenacity

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Packed, Report, bounded
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.policy.model import Action, Binding
from statelatch_sidecar.runtime.backends.endpoints import ResolvedBackend
from statelatch_sidecar.runtime.backends.transport import (
    BackendRequest,
    BackendResult,
    CallFailure,
    Conflict,
    Declined,
    Lost,
    NeverSent,
    Rejected,
    StillRunning,
)

_LONGEST_DETAIL = 1000


def backoff(longest_s: float) -> tenacity.wait.wait_base:
    """Return a wait of a tenth of a second, doubled each time, with jitter."""
    return tenacity.wait_exponential(multiplier=0.1, max=longest_s) + tenacity.wait_random(0, 0.1)


def last_failure(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _wait_s(state: tenacity.RetryCallState) -> float:
    """Return the backoff, or the wait that the backend asked for if that is longer."""
    failure = last_failure(state)
    asked_s = failure.retry_after_s if isinstance(failure, CallFailure) else None
    return max(backoff(longest_s=5)(state), asked_s or 0)


class RetriedCall:
    """All the attempts at one grant, within its action's timeout."""

    def __init__(
        self,
        backend: ResolvedBackend,
        action: Action,
        binding: Binding,
        decision_id: str,
        timeout_s: float,
    ) -> None:
        self._backend, self._action, self._binding = backend, action, binding
        self._decision_id = decision_id
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + timeout_s
        # An attempt may have arrived, so no later failure can show that there was no effect.
        self._in_doubt = False

    async def make(self, check: BackendRequest | None, request: BackendRequest) -> Report:
        """Send the check, if there is one, and then the request. Return what came of them."""
        try:
            if check and not _passed(await self._send(check, repeatable=True)):
                text = "The backend's check did not pass."
                return self._report(healthy=True, error=text, check_failed=True)
        except CallFailure as failure:
            text = f"The backend's check could not be made. {failure}"
            return self._report(failure.healthy, error=text)

        self._in_doubt = False
        try:
            answer = await self._send(request, repeatable=self._binding.repeatable)
        except CallFailure as failure:
            # A lookup has no effect to be in doubt of, so a refusal is the last word on it.
            certain = not self._in_doubt or (self._action.lookup and isinstance(failure, Rejected))
            words = self._describe(failure)
            return self._report(failure.healthy, **{"error" if certain else "unknown": words})
        return self._report(healthy=True, **self._content(answer))

    def _content(self, answer: BackendResult) -> dict[str, Any]:
        if isinstance(answer, int):
            return {"oversize_bytes": answer}
        if isinstance(answer, Packed):
            return {"packed": answer}
        return bounded(limits.RESULT_BYTES, result_text=self._backend.scrub(answer))

    async def _send(self, request: BackendRequest, *, repeatable: bool) -> BackendResult:
        spent = 0

        def out_of_attempts(state: tenacity.RetryCallState) -> bool:
            # The outcome of a write that is still running is worth asking for until the deadline.
            nonlocal spent
            spent += self._action.lookup or not isinstance(last_failure(state), StillRunning)
            return spent >= self._binding.attempts

        out_of_time = tenacity.stop_before_delay(self._deadline - self._clock())
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(
                (NeverSent, Lost, Declined) if repeatable else NeverSent
            ),
            wait=_wait_s,
            stop=lambda state: out_of_attempts(state) or out_of_time(state),
            reraise=True,
        )
        return await retrying(self._attempt, request)

    async def _attempt(self, request: BackendRequest) -> BackendResult:
        timeout_s = min(
            self._deadline - self._clock(), self._binding.attempt_timeout_us / SECOND_US
        )
        if timeout_s <= 0:
            raise NeverSent("No time was left for the call.")
        try:
            return await self._backend.transport.send(request, timeout_s)
        except Conflict as conflict:
            # The key is this grant's alone, so only an attempt of ours can be running under it.
            if not self._in_doubt:
                raise
            text = f"{conflict} An earlier attempt may still be running."
            raise StillRunning(text, conflict.detail, conflict.retry_after_s) from None
        except Lost:
            self._in_doubt = True
            raise

    def _describe(self, failure: CallFailure) -> str:
        """Describe a failure. The backend's own text may repeat a secret that it was sent."""
        words = [str(failure)]
        if self._in_doubt and not isinstance(failure, Lost):
            words.append("An earlier attempt may have arrived.")
        if failure.retry_after_s and math.isfinite(failure.retry_after_s):
            words.append(f"The backend asks for a wait of {math.ceil(failure.retry_after_s)} s.")
        if not self._action.has_secrets:
            words += self._backend.scrub_error(failure.detail)[:_LONGEST_DETAIL].split()
        return " ".join(words)

    def _report(self, healthy: bool | None, **content: Any) -> Report:
        return Report(self._decision_id, executed=True, healthy=healthy, **content)


def _passed(answer: BackendResult) -> bool:
    try:
        value = parse_json(answer) if isinstance(answer, str) else None
    except JsonError:
        return False
    return isinstance(value, dict) and value.get("passed") is True
