"""Running a bound action: decide, commit the start, call, settle.

A backend is called only by the task whose own command committed the grant. A repeat finds that
grant and calls nothing, so no action starts twice, whatever crashes.
"""

import asyncio
import math
from collections.abc import Mapping

import tenacity
from msgspec.structs import replace

from statelatch_sidecar.domain.commands import Claim, Propose, Report
from statelatch_sidecar.domain.decision import Outcome
from statelatch_sidecar.domain.errors import CallError, Cause, overloaded, shutting_down
from statelatch_sidecar.domain.record import SIDECAR
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.domain.values import Json, canonical
from statelatch_sidecar.engine import SETTLING_US, Result, SessionView
from statelatch_sidecar.ledger.loading import queued
from statelatch_sidecar.ledger.rows import Queue
from statelatch_sidecar.policy.model import CHECK_FIELDS, Backend, Binding, Policy
from statelatch_sidecar.policy.urls import known_routes
from statelatch_sidecar.runtime.backends.endpoints import ResolvedBackend
from statelatch_sidecar.runtime.backends.fallbacks import CachedResult, FallbackCache
from statelatch_sidecar.runtime.backends.retries import RetriedCall, backoff
from statelatch_sidecar.runtime.backends.transport import BackendRequest
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.runtime import Runtime

RUNNING_CALLS = 1000
# Kubernetes waits 30 seconds by default.
DRAIN_S = 20.0

_STOPPED = "The sidecar stopped during the call."
_TRANSIENT = (Cause.STORE_FAILED, Cause.OVERLOADED)


class Executor:
    """Runs the actions that are bound to a backend, each in a task that outlives its caller."""

    def __init__(self, runtime: Runtime, environment: Mapping[str, str]) -> None:
        """Raises `StartError` when the environment lacks what a backend needs."""
        self._runtime = runtime
        self._environment = environment
        self._backends: dict[bytes, ResolvedBackend] = {}
        self.prepare(runtime.policy)
        self._fallbacks = FallbackCache()
        self._running: dict[str, asyncio.Task[Result]] = {}
        self._stopping = False

    def prepare(self, policy: Policy) -> None:
        """Resolve a policy's backends. Earlier ones stay, for the calls that are under way."""
        for backend in policy.backends.values():
            if _backend_key(backend) not in self._backends:
                self._backends[_backend_key(backend)] = ResolvedBackend(backend, self._environment)

    async def start(self) -> None:
        """Settle as unknown each call that was under way when the last sidecar died.

        In a fleet such a call may be another sidecar's, so only its timeout ends it.
        """
        if self._runtime.store.shared:
            return
        place = ""
        while started := await queued(self._runtime.store.reader, Queue.STARTED, place, 500):
            reports = [Report(id_, unknown=_STOPPED, executed=True) for _, id_ in started]
            answers = await self._runtime.submit(reports, SIDECAR)
            place = started[len(answers) - 1][0]

    async def stop(self) -> None:
        self._stopping = True
        if self._running:
            _, late = await asyncio.wait(list(self._running.values()), timeout=DRAIN_S)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        for backend in self._backends.values():
            await backend.transport.close()

    async def execute(
        self, command: Propose | Claim, actor: str, trace: Mapping[str, str]
    ) -> Result:
        decision_id = command.decision_id
        while earlier := self._running.get(decision_id):
            with self._runtime.waiting():
                await asyncio.wait([earlier])
        if self._stopping:
            raise shutting_down()
        if len(self._running) >= RUNNING_CALLS:
            raise overloaded(f"{RUNNING_CALLS} actions are running")
        task = self._running[decision_id] = asyncio.create_task(
            self._execute(command, actor, trace)
        )
        task.add_done_callback(lambda _: self._forget(decision_id))
        # Waiting, unlike awaiting, leaves the task running when the caller gives up.
        await asyncio.wait([task])
        if task.cancelled():
            raise CallError(
                Cause.SHUTTING_DOWN, "the sidecar is stopping; repeat the call for its outcome"
            )
        return task.result()

    def _forget(self, decision_id: str) -> None:
        task = self._running.pop(decision_id)
        if not task.cancelled():
            # Its caller may have gone, and asyncio would log an unread exception's text.
            task.exception()

    async def _execute(
        self, command: Propose | Claim, actor: str, trace: Mapping[str, str]
    ) -> Result:
        decided = await self._runtime.run(command, actor)
        if decided.decision_state is None or decided.decision_state.open_grant is None:
            return decided
        if decided.duplicate and self._runtime.store.shared:
            # Another sidecar may be making the call. If none is, the grant runs out.
            settled = await self._runtime.wait_while(command.decision_id, _is_open, math.inf)
        elif decided.duplicate:
            # No task has it, so its commit was reported as failed, or its settlement never landed.
            settled = await self._give_up(
                command.decision_id, "The sidecar lost track of the call."
            )
        else:
            try:
                settled = await self._call(decided, trace)
            except asyncio.CancelledError:
                settled = await self._give_up(command.decision_id, _STOPPED)
            except CallError:
                raise
            except Exception as error:
                as_call_error(error)
                settled = await self._give_up(command.decision_id, "The sidecar met a fault.")
        return replace(settled, duplicate=decided.duplicate)

    async def _call(self, decided: Result, trace: Mapping[str, str]) -> Result:
        view, state = decided.session, decided.decision_state
        assert state and state.grant
        grant, decision, decision_id = state.grant, state.decision, state.request.decision_id
        action = view.policy.actions[grant.action]
        binding = action.binding
        assert binding
        backend = self._backends[_backend_key(binding.backend)]
        headers = {
            **backend.headers,
            **trace,
            "idempotency-key": decision_id,
            "statelatch-fingerprint": decision.fingerprint,
        }
        facts = await self._runtime.read_view(view, lambda: _facts(view, binding))
        routes = known_routes(view.policy, binding)
        request = BackendRequest(binding.endpoint, decision.params, facts, headers, routes)

        if grant.fallback_only:
            report = Report(decision_id, error="The backend is unavailable.", executed=True)
        else:
            check = None
            if binding.backend.check:
                # Under the call's own key, a backend might answer the call with the check's reply.
                own = {**headers, "idempotency-key": f"{decision_id}-check"}
                about = (decision.fingerprint, state.session_id, decision_id, action.name)
                params = dict(zip(CHECK_FIELDS, about, strict=True))
                check = BackendRequest(binding.backend.check, params, {}, own)
            timeout_s = (grant.expire_us - SETTLING_US - self._runtime.clock()) / SECOND_US
            call = RetriedCall(backend, action, binding, decision_id, timeout_s)
            report = await call.make(check, request)
        if not binding.fallback_us:
            return await self._settle(report)

        # Sessions without a subject have nothing in common.
        owner = view.identity.subject or [state.session_id]
        key = canonical([grant.policy_version, action.name, owner, request.params, request.facts])
        return await self._settle_lookup(report, key, binding)

    async def _settle_lookup(self, report: Report, key: bytes, binding: Binding) -> Result:
        now_us = self._runtime.clock()
        earlier = self._fallbacks.get(key, now_us, binding.fallback_us)
        if earlier and not report.healthy:
            text, time_us = earlier
            stale = Report(
                report.decision_id, text, executed=True, healthy=report.healthy, stale_us=time_us
            )
            return await self._settle(stale)
        settled = await self._settle(report)
        settlement = settled.decision_state.settlement if settled.decision_state else None
        if settlement and settlement.outcome is Outcome.FAILED and report.healthy:
            # The backend's word that there is no such result outdates the one that it gave before.
            self._fallbacks.drop(key)
        elif settlement and settlement.outcome is Outcome.SUCCEEDED and not settlement.findings:
            self._fallbacks.put(key, CachedResult(report.result_text or "", now_us))
        return settled

    async def _give_up(self, decision_id: str, why: str) -> Result:
        return await self._settle(Report(decision_id, unknown=why, executed=True))

    async def _settle(self, report: Report) -> Result:
        """Commit an outcome, with retries: the backend's answer exists nowhere else."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda e: isinstance(e, CallError) and e.cause in _TRANSIENT
            ),
            wait=backoff(longest_s=2),
            stop=lambda state: self._stopping or (state.seconds_since_start or 0) > 60,
            reraise=True,
        )
        return await retrying(self._runtime.run, report, SIDECAR)


def _backend_key(backend: Backend) -> bytes:
    headers = {name: value.template for name, value in backend.headers.items()}
    return canonical([backend.address_variable, headers, backend.service is None])


def _facts(view: SessionView, binding: Binding) -> dict[str, Json]:
    facts = {}
    for name, fields in binding.reads.items():
        stored = {field: view.entities.value(name, field) for field in fields}
        present = {field: value for field, value in stored.items() if value is not None}
        values = view.policy.entities[name].shape.with_zeros(present)
        facts[name] = {field: values[field] for field in fields if field in values}
    return facts


def _is_open(reply: Result) -> bool:
    return bool(reply.decision_state and reply.decision_state.open_grant)
