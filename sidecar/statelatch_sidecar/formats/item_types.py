"""The types of OpenAI Responses items and of content parts that are no call for the host to run.

Vendors keep adding types, so one that is not listed here is taken to be a possible call.
"""

from collections.abc import Mapping
from typing import Any

TEXT_TYPES = ("text", "input_text", "output_text")
# Calls that the vendor sends to a remote MCP server.
REMOTE_CALL_TYPES = ("mcp_call", "mcp_tool_use")

_BUILT_IN_CALL_TYPES = (
    *("server_tool_use", "web_search_call", "file_search_call", "code_interpreter_call"),
    *("image_generation_call", "clock_call", "program"),
)
_CALL_TYPES_RUN_ON_EITHER_SIDE = ("tool_search_call", "video_metadata_call", "video_read_call")
_MEDIA_TYPES = (
    *("image", "image_url", "input_image", "audio", "input_audio", "output_audio"),
    *("file", "input_file", "document", "search_result", "container_upload"),
)
_BOOKKEEPING_TYPES = (
    *("reasoning", "reasoning_deadline", "thinking", "redacted_thinking", "refusal"),
    *("compaction", "compaction_trigger", "configuration_update", "current_time_reminder"),
    *("additional_tools", "mcp_list_tools", "mcp_approval_response"),
    *("tool_search_output", "clock_call_output", "program_output"),
)


def is_built_in_call(item: Mapping[str, Any]) -> bool:
    """Whether the item calls a tool that the vendor itself runs, such as a web search."""
    kind = item.get("type")
    is_on_server = kind in _CALL_TYPES_RUN_ON_EITHER_SIDE and item.get("execution") == "server"
    return is_on_server or kind in _BUILT_IN_CALL_TYPES


def is_inert(item: Mapping[str, Any]) -> bool:
    """Whether the item is media, the model's thoughts, or the vendor's bookkeeping."""
    kind = item.get("type")
    is_built_in_result = str(kind).endswith("_tool_result") and kind != "mcp_tool_result"
    return kind in _MEDIA_TYPES or kind in _BOOKKEEPING_TYPES or is_built_in_result
