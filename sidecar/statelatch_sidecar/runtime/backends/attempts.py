"""Trying a call until it has an outcome, and never again once it may have had its effect."""

import asyncio
from typing import Any

import tenacity

from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Packed, Report, bounded
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.formats.strict_json import JsonError, parse_json
from statelatch_sidecar.policy.model import Action, Binding
from statelatch_sidecar.runtime.backends.links import Link
from statelatch_sidecar.runtime.backends.transport import (
    CallFailure,
    Declined,
    Lost,
    NeverSent,
    Refused,
    Request,
    Unsendable,
)

_BACKOFF = tenacity.wait_exponential_jitter(initial=0.1, max=5, jitter=0.1)
_LONGEST_DETAIL = 1000


class Attempts:
    """All the attempts at one grant, within its action's timeout."""

    def __init__(
        self, link: Link, action: Action, binding: Binding, decision_id: str, timeout_s: float
    ) -> None:
        self._link, self._action, self._binding = link, action, binding
        self._decision_id = decision_id
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + timeout_s
        # An attempt may have arrived, so no later failure can show that there was no effect.
        self._in_doubt = False

    async def make(self, check: Request | None, request: Request) -> Report:
        try:
            if check and not _passed(await self._send(check, repeatable=True)):
                return self._report(healthy=True, error="The backend's check did not pass.")
        except CallFailure as failure:
            text = f"The backend's check could not be made. {failure}"
            return self._report(healthy=isinstance(failure, Refused), error=text)

        self._in_doubt = False
        try:
            result = await self._send(request, repeatable=self._binding.repeatable)
        except CallFailure as failure:
            healthy = None if isinstance(failure, Unsendable) else isinstance(failure, Refused)
            # A lookup has no effect to be in doubt of, so a refusal is the last word on it.
            certain = not self._in_doubt or (self._action.lookup and isinstance(failure, Refused))
            return self._report(
                healthy, **{"error" if certain else "unknown": self._words(failure)}
            )
        if isinstance(result, int):
            return self._report(healthy=True, oversize_bytes=result)
        if isinstance(result, Packed):
            return self._report(healthy=False, **bounded(limits.RESULT_BYTES, packed=result))
        return self._report(
            True, **bounded(limits.RESULT_BYTES, result_text=self._link.scrub(result))
        )

    async def _send(self, request: Request, *, repeatable: bool) -> str | Packed | int:
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(
                (NeverSent, Lost, Declined) if repeatable else NeverSent
            ),
            wait=_BACKOFF,
            stop=tenacity.stop_after_attempt(self._binding.attempts)
            | tenacity.stop_before_delay(self._deadline - self._clock()),
            reraise=True,
        )
        return await retrying(self._attempt, request)

    async def _attempt(self, request: Request) -> str | Packed | int:
        timeout_s = min(
            self._deadline - self._clock(), self._binding.attempt_timeout_us / SECOND_US
        )
        if timeout_s <= 0:
            raise NeverSent("No time was left for the call.")
        try:
            return await self._link.transport.send(request, timeout_s)
        except Lost:
            self._in_doubt = True
            raise

    def _words(self, failure: CallFailure) -> str:
        """A backend's own text may repeat a secret that it was sent."""
        detail = (
            "" if self._action.has_secrets else self._link.scrub(failure.detail)[:_LONGEST_DETAIL]
        )
        earlier = "An earlier attempt may have arrived." * (
            self._in_doubt and not isinstance(failure, Lost)
        )
        return " ".join(f"{failure} {earlier} {detail}".split())

    def _report(self, healthy: bool | None, **content: Any) -> Report:
        return Report(self._decision_id, executed=True, healthy=healthy, **content)


def _passed(answer: str | Packed | int) -> bool:
    try:
        value = parse_json(answer) if isinstance(answer, str) else None
    except JsonError:
        return False
    return isinstance(value, dict) and value.get("passed") is True
