"""Running a LangChain tool under a grant, and learning what really came of it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, cast

from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.prebuilt.tool_node import ToolCallRequest
from pydantic import ValidationError

from statelatch._decisions import Grant
from statelatch._dispatcher import HandledToolError, ToolOutput
from statelatch._errors import NoEffect
from statelatch._transport import Transport
from statelatch.langgraph import _messages as messages

_ABSENT = object()


async def run(
    transport: Transport,
    request: ToolCallRequest,
    handler: Callable[[ToolCallRequest], Any],
    grant: Grant,
) -> ToolOutput:
    assert request.tool
    watched = _Watched(request.tool, grant)
    call: ToolCall = {**request.tool_call, "args": deepcopy(grant.params)}
    try:
        output = await transport.resolve(
            handler(request.override(tool_call=call, tool=cast(BaseTool, watched)))
        )
    except Exception:
        if isinstance(watched.error, NoEffect):
            raise watched.error from None
        raise
    if isinstance(watched.error, NoEffect):
        raise watched.error
    shown = messages.result_in(output, call["id"])
    own = watched.result or shown
    # A later middleware that answers in the tool's place may have done anything, or nothing.
    if watched.error or not watched.started or (own and own.status == "error"):
        raise HandledToolError(messages.result_text(shown))
    return ToolOutput(output, messages.result_text(own))


class _Watched:
    """Stands for a tool, underneath the error handling of `ToolNode` and any later middleware.

    Those may turn an exception into text, retry, or change the arguments.
    """

    def __init__(self, tool: BaseTool, grant: Grant) -> None:
        self._tool, self._grant = tool, grant
        self.started = False
        self.error: Exception | None = None
        self.result: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tool, name)

    def invoke(self, call: ToolCall, config: Any = None) -> Any:
        self._start()
        try:
            self._check(call)
            return self._keep(call, self._tool.invoke(call, config))
        except Exception as error:
            self.error = error
            raise

    async def ainvoke(self, call: ToolCall, config: Any = None) -> Any:
        self._start()
        try:
            self._check(call)
            return self._keep(call, await self._tool.ainvoke(call, config))
        except Exception as error:
            self.error = error
            raise

    def _start(self) -> None:
        if self.started:
            raise self.error or RuntimeError(f"the grant for `{self._grant.action}` is used up")
        self.started = True

    def _check(self, call: ToolCall) -> None:
        action, granted, args = self._grant.action, self._grant.params, call["args"]
        # This schema leaves out the injected arguments, which are the host's to give.
        schema = convert_to_openai_function(self._tool).get("parameters", {})
        for name in (*granted, *schema.get("properties", ())):
            if args.get(name, _ABSENT) != granted.get(name, _ABSENT):
                raise NoEffect(f"`{action}` did not run: `{name}` is not what was granted.")
        try:
            # Later, an error of the arguments would look the same as one from the tool's body.
            self._tool._to_args_and_kwargs(dict(args), call["id"])
        except ValidationError as error:
            fields = ", ".join(".".join(map(str, problem["loc"])) for problem in error.errors())
            raise NoEffect(f"`{action}` did not run: its tool refuses {fields}.") from error

    def _keep(self, call: ToolCall, output: Any) -> Any:
        result = messages.result_in(output, call["id"])
        self.result = result and result.model_copy()
        return output
