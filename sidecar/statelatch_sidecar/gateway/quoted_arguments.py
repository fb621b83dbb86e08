"""Answering a call whose `arguments` are JSON text, which MCP's own error would not explain."""

from typing import Any

from mcp.server.context import CallNext, HandlerResult, ServerRequestContext

from statelatch_sidecar.gateway import results

_WHY = "the arguments were sent as text. Send the object itself, {…}, with no quotes around it"


async def refuse_quoted_arguments(
    ctx: ServerRequestContext[Any], call_next: CallNext
) -> HandlerResult:
    """Middleware that gives such a call a result, since a host may hide an error from its model."""
    if ctx.method == "tools/call" and isinstance((ctx.params or {}).get("arguments"), str):
        return results.nothing_done(_WHY)
    return await call_next(ctx)
