"""`GetPrompt` and `Route`, and what they leave behind for the proposals that follow."""

import hmac

from msgspec.structs import replace

from statelatch.v1 import agent_service_pb2 as pb
from statelatch.v1 import prompt_pb2
from statelatch_sidecar.domain import commands, limits
from statelatch_sidecar.domain.commands import Command
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import Result, SessionView
from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.prompting.memory import Memory
from statelatch_sidecar.prompting.prompts import prompt_for
from statelatch_sidecar.prompting.routes import first_route
from statelatch_sidecar.prompting.tools import ToolFormat, refused_name
from statelatch_sidecar.runtime.runtime import Runtime
from statelatch_sidecar.server import replies
from statelatch_sidecar.server.checks import checked_id, invalid

_FORMATS = {
    prompt_pb2.TOOL_FORMAT_UNSPECIFIED: ToolFormat.OPENAI,
    prompt_pb2.TOOL_FORMAT_ANTHROPIC: ToolFormat.ANTHROPIC,
    prompt_pb2.TOOL_FORMAT_GEMINI: ToolFormat.GEMINI,
    prompt_pb2.TOOL_FORMAT_MCP: ToolFormat.MCP,
}


def get_prompt(request: pb.GetPromptRequest, runtime: Runtime) -> commands.GetSession:
    _check_names(runtime.policy, _format(request))
    return commands.GetSession(checked_id("session_id", request.session_id))


def route(request: pb.RouteRequest, runtime: Runtime) -> commands.SendEvent:
    _check_names(runtime.policy, _format(request))
    session_id = checked_id("session_id", request.session_id)
    request_id = checked_id("request_id", request.request_id)
    data_json = json_text({"text": request.message})
    if len(data_json.encode()) > limits.EVENT_BYTES:
        raise invalid(f"`message` must be at most {limits.EVENT_BYTES} bytes as JSON")
    decision_id = runtime.decision_id(session_id, request_id)
    return commands.SendEvent(session_id, decision_id, commands.USER_MESSAGE, request_id, data_json)


class PromptCalls:
    """Answers `GetPrompt` and `Route`, and remembers them for the proposals that follow."""

    def __init__(self) -> None:
        self._memory = Memory()

    def prompt(self, request: pb.GetPromptRequest, reply: Result) -> pb.GetPromptResponse:
        prompt = self._prompt(reply.session, _format(request), all_tools=request.all_tools)
        key = hmac.digest(reply.session.identity.salt, b"session key", "sha256")
        return pb.GetPromptResponse(prompt=prompt, session_key=key)

    def route(self, request: pb.RouteRequest, reply: Result) -> pb.RouteResponse:
        session, message = reply.session, safe_text(request.message)
        response = pb.RouteResponse(decision=replies.decision(reply))
        routed = first_route(session, message) or self._memory.earlier(session, message)
        if routed is None:
            prompt = self._prompt(session, _format(request), message, all_tools=request.all_tools)
            response.prompt.CopyFrom(prompt)
            return response
        self._memory.routed(session)
        response.route, response.cached = routed.route, not routed.route
        if routed.reply is None:
            response.call.CopyFrom(pb.Call(action=routed.action, params_json=routed.params_json))
        else:
            response.reply = routed.reply
        return response

    def annotated(self, command: Command) -> Command:
        """Return the command and, on a proposal, the version of the prompt that it follows."""
        if isinstance(command, commands.Propose) and (
            version := self._memory.prompt_version(command.session_id)
        ):
            return replace(command, prompt_version=version)
        return command

    def observe(self, command: Command, reply: Result) -> None:
        """Remember a new decision, or that the user has sent another message."""
        if reply.duplicate or reply.decision_state is None:
            return
        match command:
            case commands.Propose(validate_only=False):
                self._memory.decided(reply.session, reply.decision_state.decision)
            case commands.SendEvent(event=commands.USER_MESSAGE):
                self._memory.interrupted(command.session_id)

    def _prompt(
        self,
        session: SessionView,
        form: ToolFormat,
        message: str | None = None,
        *,
        all_tools: bool = False,
    ) -> prompt_pb2.Prompt:
        prompt = prompt_for(session, form, all_tools=all_tools)
        self._memory.prompted(session, prompt.version, message)
        return prompt_pb2.Prompt(**prompt._asdict())


def _check_names(policy: Policy, form: ToolFormat) -> None:
    if name := refused_name(policy, form):
        raise invalid(
            f"the action `{name}` has a dot or more than 64 characters, which `{form}` tools "
            "cannot; rename it, or ask for TOOL_FORMAT_MCP"
        )


def _format(request: pb.GetPromptRequest | pb.RouteRequest) -> ToolFormat:
    if request.tool_format not in _FORMATS:
        raise invalid("`tool_format` is not one that this release knows")
    return _FORMATS[request.tool_format]
