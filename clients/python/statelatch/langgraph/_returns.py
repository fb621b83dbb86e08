"""What a tool's function returned, as JSON.

LangChain gives the model `str` of a Pydantic model or a dataclass, which no rule could read.
"""

import dataclasses
import json
from datetime import date, time
from enum import Enum
from functools import wraps
from typing import Any

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, RootModel


class Returns:
    """Watches one run of a tool. Run `tool` in place of the original."""

    def __init__(self, tool: BaseTool) -> None:
        self._has_artifact = tool.response_format == "content_and_artifact"
        self._value: object = None
        # A subclass may keep state in itself, so it is not copied.
        self.tool = self._watched(tool) if type(tool) is StructuredTool else tool

    def json_for(self, text: str) -> str | None:
        """Return the JSON of the returned value, if `text` is Python's text of that value."""
        if isinstance(self._value, str) or text != str(self._value):
            return None
        try:
            found = json.dumps(self._value, ensure_ascii=False, default=_printed_parts)
        except (TypeError, ValueError, RecursionError):
            return None
        return found if found.startswith(("{", "[")) else None

    def _watched(self, tool: StructuredTool) -> BaseTool:
        func, coroutine = tool.func, tool.coroutine

        def run(*args: Any, **kwargs: Any) -> Any:
            assert func
            return self._noted(func(*args, **kwargs))

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            assert coroutine
            return self._noted(await coroutine(*args, **kwargs))

        # LangChain reads a function's signature, to find the arguments that it must supply.
        functions = {
            "func": func and wraps(func)(run),
            "coroutine": coroutine and wraps(coroutine)(run_async),
        }
        return tool.model_copy(update=functions)

    def _noted(self, value: Any) -> Any:
        is_pair = self._has_artifact and isinstance(value, tuple) and value
        self._value = value[0] if is_pair else value
        return value


def _printed_parts(value: Any) -> object:
    """Return a value's JSON form, with no more than its `str` shows, and under the same names."""
    if isinstance(value, RootModel):
        return value.root
    if isinstance(value, BaseModel):
        return dict(value.__repr_args__())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        return {name: getattr(value, name, None) for name in shown}
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    return list(value) if isinstance(value, set | frozenset) else str(value)
