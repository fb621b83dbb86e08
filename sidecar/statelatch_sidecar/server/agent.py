"""`AgentService`. A call on its own and a member of a batch take the same path."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial, partialmethod
from typing import Any, NamedTuple

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Claim, Command, Propose
from statelatch_sidecar.domain.decision import Ticket
from statelatch_sidecar.domain.errors import CallError, Cause, overloaded
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.prompting import outputs
from statelatch_sidecar.runtime.backends.executor import Executor
from statelatch_sidecar.runtime.commit_batch import Answer
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import enums, executions, replies, requests, steering
from statelatch_sidecar.server.access import Caller
from statelatch_sidecar.server.hints import Hints
from statelatch_sidecar.server.status import code_number
from statelatch_sidecar.server.tracing import onward_trace

_NO_ROOM = CallError(
    Cause.OVERLOADED,
    f"the call was made, but the batch's answers passed {limits.BATCH_RESPONSE_BYTES // limits.MIB}"
    " MiB; repeat it on its own",
)
_NOT_MADE = overloaded("the calls before it in the batch took too much memory, so it was not made")


class _Rpc(NamedTuple):
    command: Callable[[Any, Runtime], Command]
    response: Callable[[Any, Reply], Any]


def _with_session(response: Any) -> Callable[[Any, Reply], Any]:
    def respond(request: Any, reply: Reply) -> Any:
        reveal = getattr(request, "reveal", False)
        return response(session=replies.session(reply.session, request.entity_view, reveal=reveal))

    return respond


def _with_decision(response: Any) -> Callable[[Any, Reply], Any]:
    return lambda _request, reply: response(decision=replies.decision(reply))


def _reported(
    policies: Mapping[str, Policy], request: pb.ReportRequest, reply: Reply
) -> pb.ReportResponse:
    ticket = reply.ticket
    assert ticket and ticket.grant and ticket.settlement
    response = pb.ReportResponse(
        outcome=enums.OUTCOME[ticket.settlement.outcome],
        duplicate=reply.duplicate,
        session=replies.session(reply.session, request.entity_view),
        findings=executions.outcome_findings(ticket.grant, ticket.settlement),
        conflict=reply.conflict,
    )
    # A later policy may lack the action, or give it a result that marks no secret.
    action = policies[ticket.grant.policy_version].actions.get(ticket.grant.action)
    if action and outputs.is_screened(action, ticket.grant):
        kind = request.WhichOneof("report")
        text = None if kind in (None, "result") else getattr(request, kind)
        if (masked := outputs.masked_output(action, ticket, text, late=reply.conflict)) is not None:
            response.masked_text = masked
    return response


def _sent(request: pb.SendEventRequest, reply: Reply) -> pb.SendEventResponse:
    session = replies.session(reply.session, request.entity_view)
    return pb.SendEventResponse(decision=replies.decision(reply), session=session)


def _claimed(request: pb.ClaimGrantRequest, reply: Reply) -> pb.ClaimGrantResponse:
    claim = reply.ticket.claim if reply.ticket else None
    # With no id, nothing tells a retry from another process's claim.
    retry = claim is not None and claim.request_id == request.request_id != ""
    own = retry or not reply.duplicate
    return pb.ClaimGrantResponse(decision=replies.decision(reply, with_grant=own))


def _unanswered(ticket: Ticket) -> bool:
    return ticket.under_review and not ticket.approved


def _written(request: pb.SetFieldsRequest, reply: Reply) -> pb.SetFieldsResponse:
    entity = replies.entity(reply.session, request.entity)
    return pb.SetFieldsResponse(entity=entity, duplicate=reply.duplicate)


_RPCS = {
    "open_session": _Rpc(requests.open_session, _with_session(pb.OpenSessionResponse)),
    "get_session": _Rpc(requests.get_session, _with_session(pb.GetSessionResponse)),
    "close_session": _Rpc(requests.close_session, _with_session(pb.CloseSessionResponse)),
    "propose": _Rpc(requests.propose, _with_decision(pb.ProposeResponse)),
    "get_decision": _Rpc(requests.get_decision, _with_decision(pb.GetDecisionResponse)),
    "send_event": _Rpc(requests.send_event, _sent),
    "claim_grant": _Rpc(requests.claim_grant, _claimed),
    "withdraw": _Rpc(requests.withdraw, _with_decision(pb.WithdrawResponse)),
    "set_fields": _Rpc(requests.set_fields, _written),
}


class _Call(NamedTuple):
    name: str
    request: Any
    command: Command | CallError

    @property
    def is_slow(self) -> bool:
        """It waits for a person or a backend, so it cannot share a commit."""
        return self.name == "execute" or (
            self.name == "claim_grant" and self.request.HasField("wait")
        )


class AgentService:
    def __init__(self, runtime: Runtime, executor: Executor, hints: Hints) -> None:
        self._runtime = runtime
        self._executor = executor
        self._hints = hints
        self._steering = steering.Steering()
        self._rpcs = _RPCS | {
            "report": _Rpc(requests.report, partial(_reported, runtime.transactions.known)),
            "execute": _Rpc(
                requests.execute, partial(executions.response, runtime.transactions.known)
            ),
            "get_prompt": _Rpc(steering.get_prompt, self._steering.prompt),
            "route": _Rpc(steering.route, self._steering.route),
        }

    async def _call(self, name: str, request: Any, caller: Caller) -> Any:
        command = self._command(name, request, caller)
        [command] = await self._hints.added(self._runtime.policy, [command])
        reply = await self._run(name, request, command, caller)
        self._steering.observe(command, reply)
        return self._rpcs[name].response(request, reply)

    open_session = partialmethod(_call, "open_session")
    get_session = partialmethod(_call, "get_session")
    close_session = partialmethod(_call, "close_session")
    propose = partialmethod(_call, "propose")
    report = partialmethod(_call, "report")
    get_decision = partialmethod(_call, "get_decision")
    send_event = partialmethod(_call, "send_event")
    claim_grant = partialmethod(_call, "claim_grant")
    withdraw = partialmethod(_call, "withdraw")
    execute = partialmethod(_call, "execute")
    set_fields = partialmethod(_call, "set_fields")
    get_prompt = partialmethod(_call, "get_prompt")
    route = partialmethod(_call, "route")

    async def batch(self, request: pb.BatchRequest, caller: Caller) -> pb.BatchResponse:
        if len(request.calls) > limits.BATCH_CALLS:
            raise requests.invalid(f"a batch may have at most {limits.BATCH_CALLS} calls; split it")
        # Before the work of reading its calls, so that a refusal is cheap.
        settling = all(call.HasField("report") for call in request.calls)
        self._runtime.require_room(len(request.calls), settling=settling)
        calls = [self._member(call, caller) for call in request.calls]
        hinted = await self._hints.added(self._runtime.policy, [call.command for call in calls])
        calls = [_Call(c.name, c.request, own) for c, own in zip(calls, hinted, strict=True)]
        answers: list[Answer] = []
        is_cut = False
        for slow, run in itertools.groupby(calls, lambda call: call.is_slow):
            together = list(run)
            if is_cut:
                # So the caller can repeat the rest, and its calls are still made in order.
                answers += [_NOT_MADE] * len(together)
            elif slow:
                answers += [await self._alone(call, caller) for call in together]
            else:
                own = await self._together(together, caller, is_all=len(together) == len(calls))
                answers += own
                is_cut = _NOT_MADE in own
        return pb.BatchResponse(results=list(self._results(calls, answers)))

    async def _together(self, calls: list[_Call], caller: Caller, *, is_all: bool) -> list[Answer]:
        commands = [call.command for call in calls if not isinstance(call.command, CallError)]
        try:
            answers = iter(await self._runtime.submit(commands, caller.actor))
        except CallError as error:
            if is_all:
                raise
            answers = iter([error] * len(commands))
        return [
            call.command if isinstance(call.command, CallError) else next(answers, _NOT_MADE)
            for call in calls
        ]

    async def _alone(self, call: _Call, caller: Caller) -> Answer:
        if isinstance(call.command, CallError):
            return call.command
        try:
            return await self._run(call.name, call.request, call.command, caller)
        except CallError as error:
            return error

    async def _run(self, name: str, request: Any, command: Command, caller: Caller) -> Reply:
        if isinstance(command, Claim) and (wait_s := requests.wait_s(request)):
            await self._runtime.wait_while(command.decision_id, _unanswered, wait_s)
        if name == "execute" and isinstance(command, Propose | Claim):
            return await self._executor.execute(command, caller.actor, onward_trace(caller.trace))
        return await self._runtime.run(command, caller.actor)

    def _member(self, call: pb.BatchCall, caller: Caller) -> _Call:
        name = call.WhichOneof("request")
        if name is None:
            return _Call(
                "", None, requests.invalid("the call is empty, or of a kind this release lacks")
            )
        request = getattr(call, name)
        try:
            return _Call(name, request, self._command(name, request, caller))
        except CallError as error:
            return _Call(name, request, error)

    def _command(self, name: str, request: Any, caller: Caller) -> Command:
        caller.may_reveal(name == "get_session" and request.reveal)
        return self._steering.annotated(self._rpcs[name].command(request, self._runtime))

    def _results(self, calls: list[_Call], answers: list[Answer]) -> Iterator[pb.BatchResult]:
        """Each may hold a whole session, so a small batch could ask for gigabytes."""
        # Every new grant is sent, so the other answers have the room that the grants leave.
        grants = {
            index: self._result(call, answer)
            for index, (call, answer) in enumerate(zip(calls, answers, strict=True))
            if isinstance(answer, Reply) and _is_new_grant(call.command, answer)
        }
        room_bytes = limits.BATCH_RESPONSE_BYTES - sum(each.ByteSize() for each in grants.values())
        for index, (call, answer) in enumerate(zip(calls, answers, strict=True)):
            if isinstance(answer, CallError):
                yield _failed(answer)
                continue
            assert not isinstance(call.command, CallError)
            self._steering.observe(call.command, answer)
            if index in grants:
                yield grants[index]
                continue
            if room_bytes > 0:
                result = self._result(call, answer)
                room_bytes -= result.ByteSize()
            yield result if room_bytes > 0 else _failed(_NO_ROOM)

    def _result(self, call: _Call, reply: Reply) -> pb.BatchResult:
        return pb.BatchResult(**{call.name: self._rpcs[call.name].response(call.request, reply)})


def _is_new_grant(command: Command | CallError, reply: Reply) -> bool:
    """A repeat would give it only as a duplicate, which a host does not run, or not at all."""
    asked = isinstance(command, Propose | Claim) and not reply.duplicate
    return bool(asked and reply.ticket and reply.ticket.open_grant)


def _failed(error: CallError) -> pb.BatchResult:
    code, reason = code_number(error), error.cause.name
    details = pb.BatchError(code=code, reason=reason, message=str(error), metadata=error.metadata)
    return pb.BatchResult(error=details)
