"""The way back to a host: for questions, notifications and progress."""

from contextlib import suppress
from typing import Any, TypeAlias, cast, get_args
from uuid import uuid4

import anyio
from mcp import types
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from statelatch_sidecar.gateway.messages import (
    TASKS_EXTENSION,
    AnyNotification,
    AnyRequest,
    AnyResult,
    Payload,
    as_payload,
)

Context: TypeAlias = ServerRequestContext[Any]

_LOG_LEVELS = get_args(types.LoggingLevel)


class Host:
    """A host, reached on the stream of one request or, if `standing`, on its connection's."""

    def __init__(self, context: Context, *, standing: bool = False) -> None:
        self.context, self._standing = context, standing
        self.modern = is_modern(context)
        declared = context.session.client_capabilities
        self.capabilities = as_payload(declared) if declared else {}

    @property
    def takes_questions(self) -> bool:
        """Whether `ask` works. A modern host can be asked only through an `Exchange`."""
        return not self.modern

    @property
    def takes_tasks(self) -> bool:
        """Whether the host is modern, and has the tasks extension."""
        return self.modern and TASKS_EXTENSION in self.capabilities.get("extensions", ())

    @property
    def log_level(self) -> str | None:
        """The lowest level of log messages that the host wants, if it has named one."""
        state = dict(self.context.meta or {}) if self.modern else connection_of(self.context).state
        return cast(str | None, state.get(types.LOG_LEVEL_META_KEY))

    def elicits(self, mode: str) -> bool:
        """Return whether the host has a mode of elicitation. One that names none has `form`."""
        modes = self.capabilities.get("elicitation")
        return modes is not None and mode in (modes or ("form",))

    def set_log_level(self, level: str) -> None:
        connection_of(self.context).state[types.LOG_LEVEL_META_KEY] = level

    async def ask(self, method: str, params: Payload) -> Payload:
        """Send a request, and return the host's answer. Raises `MCPError`."""
        if params.get("mode") == "url":
            # A modern server sends no id.
            params = {"elicitationId": uuid4().hex} | params
        request: Any = AnyRequest(method=method, params=params or None)
        is_open = self.context.session.can_send_request
        metadata = ServerMessageMetadata(related_request_id=self._request_id if is_open else None)
        answer = await self.context.session.send_request(request, AnyResult, metadata=metadata)
        return answer.model_dump()

    async def notify(self, method: str, params: Payload | None = None) -> None:
        notification: Any = AnyNotification(method=method, params=params)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self.context.session.send_notification(notification, self._request_id)

    async def log(self, params: Payload) -> None:
        """Send a log message, if the host wants its level."""
        level = self.log_level or (None if self.modern else _LOG_LEVELS[0])
        if level in _LOG_LEVELS and _LOG_LEVELS.index(params["level"]) >= _LOG_LEVELS.index(level):
            await self.notify("notifications/message", params)

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        await self.context.session.report_progress(progress, total, message)

    def task_status(self, message: str | None) -> None:
        """Hear that a server runs the request as a task. A host that simply waits is not told."""

    @property
    def _request_id(self) -> types.RequestId | None:
        return None if self._standing else self.context.request_id


def is_modern(context: Context) -> bool:
    return context.protocol_version in MODERN_PROTOCOL_VERSIONS


def connection_of(context: Context) -> Connection:
    # The SDK gives a handler no public way to its connection.
    return context.session._connection
