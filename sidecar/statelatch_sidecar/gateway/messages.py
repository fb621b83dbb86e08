"""MCP's messages as plain JSON, so that members which the SDK does not know pass unchanged."""

from typing import Any, TypeAlias

from mcp import types
from mcp.client.session import ClientSession
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

# The params or the result of a message.
Payload: TypeAlias = dict[str, Any]
AnyRequest = types.Request[Payload | None, str]
AnyNotification = types.Notification[Payload | None, str]

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
RELATED_TASK = "io.modelcontextprotocol/related-task"
# The most pages that are read of a server's list.
MAX_PAGES = 1000


class InputRefused(Exception):
    """The server returned to ask for input, and could not be given it. It is doing nothing more."""


class AnyResult(BaseModel, extra="allow"):
    """A result with all its members. The SDK has checked it against its method's type."""


def as_payload(model: BaseModel) -> Payload:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


async def send_request(
    session: ClientSession, request: AnyRequest, progress: ProgressFnT | None = None
) -> Payload:
    """Send a server a request, and return its first answer. Raises `MCPError`."""
    return (await session.send_request(request, AnyResult, progress_callback=progress)).model_dump()


def invalid(message: str) -> MCPError:
    return MCPError(types.INVALID_PARAMS, message)


def refusal(message: str) -> MCPError:
    return MCPError(types.INVALID_REQUEST, message)
