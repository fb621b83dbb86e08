"""`AgentService`. A call on its own and a member of a batch take the same path."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, NamedTuple

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain import limits
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.engine.decide import Reply
from statelatch_sidecar.runtime.runtime import Answer, Runtime
from statelatch_sidecar.server import enums, replies, requests
from statelatch_sidecar.server.access import Caller
from statelatch_sidecar.server.status import code_number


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


def _reported(request: pb.ReportRequest, reply: Reply) -> pb.ReportResponse:
    assert reply.ticket and reply.ticket.settlement
    settlement = reply.ticket.settlement
    return pb.ReportResponse(
        outcome=enums.OUTCOME[settlement.outcome],
        duplicate=reply.duplicate,
        session=replies.session(reply.session, request.entity_view),
        findings=replies.findings(settlement.findings),
        conflict=reply.conflict,
    )


def _sent(request: pb.SendEventRequest, reply: Reply) -> pb.SendEventResponse:
    session = replies.session(reply.session, request.entity_view)
    return pb.SendEventResponse(decision=replies.decision(reply), session=session)


_RPCS = {
    "open_session": _Rpc(requests.open_session, _with_session(pb.OpenSessionResponse)),
    "get_session": _Rpc(requests.get_session, _with_session(pb.GetSessionResponse)),
    "close_session": _Rpc(requests.close_session, _with_session(pb.CloseSessionResponse)),
    "propose": _Rpc(requests.propose, _with_decision(pb.ProposeResponse)),
    "report": _Rpc(requests.report, _reported),
    "get_decision": _Rpc(requests.get_decision, _with_decision(pb.GetDecisionResponse)),
    "send_event": _Rpc(requests.send_event, _sent),
}


class AgentService:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def _call(self, name: str, request: Any, caller: Caller) -> Any:
        [answer] = await self._runtime.submit([self._command(name, request, caller)], caller.actor)
        if isinstance(answer, CallError):
            raise answer
        return _RPCS[name].response(request, answer)

    open_session = partialmethod(_call, "open_session")
    get_session = partialmethod(_call, "get_session")
    close_session = partialmethod(_call, "close_session")
    propose = partialmethod(_call, "propose")
    report = partialmethod(_call, "report")
    get_decision = partialmethod(_call, "get_decision")
    send_event = partialmethod(_call, "send_event")

    async def batch(self, request: pb.BatchRequest, caller: Caller) -> pb.BatchResponse:
        if len(request.calls) > limits.BATCH_CALLS:
            raise requests.invalid(f"a batch may have at most {limits.BATCH_CALLS} calls; split it")
        members = [self._member(call, caller) for call in request.calls]
        commands = [command for _, _, command in members if not isinstance(command, CallError)]
        answers = iter(await self._runtime.submit(commands, caller.actor))
        results = [
            _result(name, member, command if isinstance(command, CallError) else next(answers))
            for name, member, command in members
        ]
        return pb.BatchResponse(results=results)

    def _member(self, call: pb.BatchCall, caller: Caller) -> tuple[str, Any, Command | CallError]:
        name = call.WhichOneof("request")
        if name is None:
            return "", None, requests.invalid("the call is empty, or of a kind this release lacks")
        request = getattr(call, name)
        try:
            return name, request, self._command(name, request, caller)
        except CallError as error:
            return name, request, error

    def _command(self, name: str, request: Any, caller: Caller) -> Command:
        caller.may_reveal(name == "get_session" and request.reveal)
        return _RPCS[name].command(request, self._runtime)


def _result(name: str, request: Any, answer: Answer) -> pb.BatchResult:
    if isinstance(answer, CallError):
        error = pb.BatchError(
            code=code_number(answer), reason=answer.cause.name, message=str(answer)
        )
        return pb.BatchResult(error=error)
    return pb.BatchResult(**{name: _RPCS[name].response(request, answer)})
