"""`AgentService`. A call on its own and a member of a batch take the same path."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, partialmethod
from operator import attrgetter
from typing import Any, NamedTuple

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Claim, Command, Propose
from statelatch_sidecar.domain.errors import CallError, Cause, overloaded
from statelatch_sidecar.engine import Result
from statelatch_sidecar.ledger.masking import View
from statelatch_sidecar.runtime.backends.executor import Executor
from statelatch_sidecar.runtime.commit_batch import Answer
from statelatch_sidecar.runtime.faults import as_call_error
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import requests
from statelatch_sidecar.server.access.caller import Caller
from statelatch_sidecar.server.agent import pins, prompts, responses
from statelatch_sidecar.server.agent.hints import Hints
from statelatch_sidecar.server.checks import invalid
from statelatch_sidecar.server.review import answering
from statelatch_sidecar.server.telemetry.tracing import onward_trace
from statelatch_sidecar.server.transport.status import code_number

_NO_ROOM = CallError(
    Cause.OVERLOADED,
    f"the call was made, but the batch's answers passed {limits.BATCH_RESPONSE_BYTES // limits.MIB}"
    " MiB; repeat it on its own",
)
_NOT_MADE = overloaded("the calls before it in the batch took too much memory, so it was not made")
_UNKNOWN_CALL = "the call is empty, or of a kind this release lacks"
_MAY_WAIT = ("execute", "claim_grant")
_MAY_GRANT = ("propose", *_MAY_WAIT)


class _Rpc(NamedTuple):
    """How an RPC's request becomes a command, and the engine's reply a response."""

    command: Callable[[Any, Runtime], Command]
    response: Callable[[Any, Result], Any]


def _claim_must_wait(reply: Result, *, asks_user: bool) -> bool:
    """Return whether a claim still waits for an answer that the host cannot get itself."""
    progress = reply.decision_state
    if not (progress and progress.under_review) or (asks_user and progress.awaits_user):
        return False
    return not progress.approved or reply.session.agent.paused


_RPCS = {
    "open_session": _Rpc(requests.open_session, responses.with_session(pb.OpenSessionResponse)),
    "get_session": _Rpc(requests.get_session, responses.with_session(pb.GetSessionResponse)),
    "close_session": _Rpc(requests.close_session, responses.with_session(pb.CloseSessionResponse)),
    "propose": _Rpc(requests.propose, responses.with_decision(pb.ProposeResponse)),
    "get_decision": _Rpc(requests.get_decision, responses.with_decision(pb.GetDecisionResponse)),
    "send_event": _Rpc(requests.send_event, responses.send_event),
    "claim_grant": _Rpc(requests.claim_grant, responses.claim_grant),
    "withdraw": _Rpc(requests.withdraw, responses.with_decision(pb.WithdrawResponse)),
    "set_fields": _Rpc(requests.set_fields, responses.set_fields),
}


@dataclass(slots=True)
class _Member:
    """One call of a batch. A call whose request is refused has an answer and no command."""

    name: str
    request: Any
    command: Command | None = None
    # Whether it may wait for a person or a backend, and so cannot share a commit.
    is_slow: bool = False
    answer: Answer = _NOT_MADE


class AgentService:
    """The RPCs that a host calls. Each takes a request and its caller."""

    def __init__(self, runtime: Runtime, executor: Executor, hints: Hints) -> None:
        self._runtime = runtime
        self._executor = executor
        self._hints = hints
        self._prompts = prompts.PromptCalls()
        policies = runtime.transactions.known
        self._rpcs = _RPCS | {
            "report": _Rpc(requests.report, partial(responses.report, policies)),
            "execute": _Rpc(requests.execute, partial(responses.execute, policies)),
            "get_prompt": _Rpc(prompts.get_prompt, self._prompts.prompt),
            "route": _Rpc(prompts.route, self._prompts.route),
        }

    async def _call(self, name: str, request: Any, caller: Caller) -> Any:
        """Serve an RPC that is one command to the engine, and that a batch may also hold."""
        command, policy = self._command(name, request, caller), self._runtime.policy
        if policy.prompting.intent:
            [command] = await self._hints.with_hints(policy, [command])
        if name in _MAY_WAIT:
            reply = await self._run_slow(name, request, command, caller)
        else:
            reply = await self._runtime.run(command, caller.actor)
        self._prompts.observe(command, reply)
        respond = partial(self._rpcs[name].response, request, reply)
        return await self._runtime.read_view(reply.session, respond)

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

    async def get_user_review(
        self, request: pb.GetUserReviewRequest, caller: Caller
    ) -> pb.GetUserReviewResponse:
        review = await answering.read(self._runtime, request.decision_id, caller.for_user, View())
        return pb.GetUserReviewResponse(review=review)

    async def answer_user_review(
        self, request: pb.AnswerUserReviewRequest, caller: Caller
    ) -> pb.AnswerUserReviewResponse:
        review = await answering.answer(self._runtime, request, caller.for_user)
        return pb.AnswerUserReviewResponse(decision=review.decision, review=review)

    async def get_pins(self, _request: pb.GetPinsRequest, _caller: Caller) -> pb.GetPinsResponse:
        return pins.get_pins(self._runtime.policy)

    async def report_tools(
        self, request: pb.ReportToolsRequest, caller: Caller
    ) -> pb.ReportToolsResponse:
        if (alert := pins.alert_for(self._runtime.policy, request)) is None:
            return pb.ReportToolsResponse()
        reply = await self._runtime.run(alert, caller.actor)
        return pb.ReportToolsResponse(message=alert.message, duplicate=reply.duplicate)

    async def batch(self, request: pb.BatchRequest, caller: Caller) -> pb.BatchResponse:
        """Make the calls in order. Unrelated callers may share a batch, so each fails alone."""
        calls, policy = request.calls, self._runtime.policy
        if len(calls) > limits.BATCH_CALLS:
            raise invalid(f"a batch may have at most {limits.BATCH_CALLS} calls; split it")
        # Before the work of reading its calls, so that a refusal is cheap.
        settling = all(call.HasField("report") for call in calls)
        self._runtime.queue.require_room(len(calls), settling=settling)
        members = [self._member(call, caller) for call in calls]
        if policy.prompting.intent:
            hinted = await self._hints.with_hints(policy, [member.command for member in members])
            for member, command in zip(members, hinted, strict=True):
                member.command = command
        await self._run_members([member for member in members if member.command], caller)
        return await self._batch_response(members)

    def _command(self, name: str, request: Any, caller: Caller) -> Command:
        if name == "get_session":
            caller.may_reveal(request.reveal)
        return self._prompts.annotated(self._rpcs[name].command(request, self._runtime))

    def _member(self, call: pb.BatchCall, caller: Caller) -> _Member:
        name = call.WhichOneof("request")
        if name is None:
            return _Member("", None, answer=invalid(_UNKNOWN_CALL))
        request = getattr(call, name)
        try:
            command = self._command(name, request, caller)
        except Exception as error:
            return _Member(name, request, answer=as_call_error(error))
        is_slow = name in _MAY_WAIT and (name == "execute" or request.HasField("wait"))
        return _Member(name, request, command, is_slow)

    async def _run_members(self, members: list[_Member], caller: Caller) -> None:
        """Give each member its answer. Those between two slow ones share a commit."""
        for is_slow, group in itertools.groupby(members, attrgetter("is_slow")):
            run = list(group)
            if is_slow:
                answers = [await self._slow_answer(member, caller) for member in run]
            else:
                commands = [member.command for member in run if member.command]
                try:
                    answers = await self._runtime.submit(commands, caller.actor)
                except CallError as error:
                    if len(run) == len(members):
                        raise
                    answers = [error] * len(run)
            for member, answer in zip(run, answers, strict=False):
                member.answer = answer
            if len(answers) < len(run):
                # Memory ran short. The caller repeats the rest, so its calls stay in order.
                return

    async def _slow_answer(self, member: _Member, caller: Caller) -> Answer:
        assert member.command
        try:
            return await self._run_slow(member.name, member.request, member.command, caller)
        except Exception as error:
            return as_call_error(error)

    async def _run_slow(self, name: str, request: Any, command: Command, caller: Caller) -> Result:
        """Run a command that may wait for a person or a backend."""
        if isinstance(command, Claim) and (wait_s := requests.wait_s(request)):
            must_wait = partial(_claim_must_wait, asks_user=request.asks_user)
            await self._runtime.wait_while(command.decision_id, must_wait, wait_s)
        if name == "execute" and isinstance(command, Propose | Claim):
            return await self._executor.execute(command, caller.actor, onward_trace(caller.trace))
        return await self._runtime.run(command, caller.actor)

    async def _batch_response(self, members: list[_Member]) -> pb.BatchResponse:
        """Return the members' results, within a bound, since each may hold a whole session."""
        response = pb.BatchResponse()
        results = [(member, response.results.add(), _is_new_grant(member)) for member in members]
        # Every new grant is sent, so the other answers have the room that the grants leave.
        for member, result, is_grant in results:
            if is_grant:
                await self._fill(result, member)
        room_bytes = limits.BATCH_RESPONSE_BYTES - response.ByteSize()
        for member, result, is_grant in results:
            if isinstance(member.answer, CallError):
                _fail(result, member.answer)
                continue
            assert member.command
            self._prompts.observe(member.command, member.answer)
            if is_grant:
                continue
            if room_bytes > 0:
                await self._fill(result, member)
                room_bytes -= result.ByteSize()
            if room_bytes <= 0:
                _fail(result, _NO_ROOM)
        return response

    async def _fill(self, result: pb.BatchResult, member: _Member) -> None:
        """Write the response of a member that the engine has answered."""
        assert not isinstance(member.answer, CallError)
        respond = partial(self._rpcs[member.name].response, member.request, member.answer)
        try:
            own = await self._runtime.read_view(member.answer.session, respond)
        except Exception as error:
            _fail(result, as_call_error(error))
        else:
            getattr(result, member.name).CopyFrom(own)


def _is_new_grant(member: _Member) -> bool:
    """Return whether the answer holds a grant that a repeat of the call would not let run."""
    reply = member.answer
    if isinstance(reply, CallError) or member.name not in _MAY_GRANT:
        return False
    return bool(not reply.duplicate and reply.decision_state and reply.decision_state.open_grant)


def _fail(result: pb.BatchResult, error: CallError) -> None:
    code, reason = code_number(error), error.cause.name
    details = pb.BatchError(code=code, reason=reason, message=str(error), metadata=error.metadata)
    result.error.CopyFrom(details)
