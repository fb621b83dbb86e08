"""Converting a modern server's tools and results for a legacy host.

Such a host takes only an object as structured output. Any other value would spoil the whole reply.
"""

import json

from mcp import types


def legacy_tool(tool: types.Tool) -> types.Tool:
    if tool.output_schema is None or tool.output_schema.get("type") == "object":
        return tool
    return tool.model_copy(update={"output_schema": None})


def legacy_result(result: types.CallToolResult) -> types.CallToolResult:
    if isinstance(result.structured_content, dict | None):
        return result
    text = types.TextContent(text=json.dumps(result.structured_content, ensure_ascii=False))
    content = result.content or [text]
    return types.CallToolResult(content=content, is_error=result.is_error, _meta=result.meta)
