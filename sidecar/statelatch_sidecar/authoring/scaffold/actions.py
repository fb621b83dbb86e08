"""A tool as an action that passes each call on unchanged, or denies it."""

from contextlib import suppress
from typing import Any

from statelatch_sidecar.authoring.scaffold.messages import MessageBuilder, Note
from statelatch_sidecar.authoring.scaffold.schemas import (
    Schema,
    UntypableError,
    declared_keys,
    flatten,
)
from statelatch_sidecar.authoring.scaffold.secrets import has_secret_without_key, holds_secret
from statelatch_sidecar.formats.tool_lists import Tool

PACKAGE = "tools.v1"
TAGS = {
    "writes": "It may change something.",
    "destructive": "It may overwrite or delete something.",
    "open_world": "It may reach outsiders, or bring back what they wrote.",
}

_DENIED = (
    "Undeclared params are denied, though the schema does not forbid them; "
    "`unknown_fields: keep` would pass them on unchecked"
)
_KEPT = "`unknown_fields: keep`, as the schema allows undeclared params. They pass unchecked"
_KEPT_IN_CLOSED = "Undeclared params pass in this closed object too, as `keep` covers the action"
_MASKED_WHOLE = "Masked as a whole, with `secret`, as the schema has a secret that no key names"


class ActionImporter:
    """Turns tools into entries of `actions`, and collects their messages and notes."""

    def __init__(self) -> None:
        # The text of each message, by its name.
        self.messages: dict[str, str] = {}
        self.notes: list[Note] = []

    def action(self, tool: Tool) -> dict[str, Any]:
        action: dict[str, Any] = {"description": tool.description} if tool.description else {}
        if tool.read_only:
            action["lookup"] = True
            self.notes.append(Note("A lookup, on the word of its `readOnlyHint`", tool.name))
        if tags := _tags(tool):
            action["tags"] = tags
        action |= self._params(tool)
        secret = []
        if tool.schema and has_secret_without_key(tool.schema, tool.schema):
            secret.append("params")
            self.notes.append(Note(_MASKED_WHOLE, tool.name))
        # A result stays text, which any answer fits, unless a type is needed to mask a secret.
        if tool.result_schema and holds_secret(tool.result_schema, tool.result_schema):
            place = f"{tool.name}.result"
            if result_type := self._result_type(tool.result_schema, place):
                action["result"] = result_type
            else:
                secret.append("result")
                self.notes.append(Note(_MASKED_WHOLE, place))
        return action | ({"secret": secret} if secret else {})

    def _params(self, tool: Tool) -> dict[str, str]:
        if (schema := tool.schema) is None:
            self._note_unchecked("is missing from the list", tool.name)
            return {"params": "json"}
        builder = MessageBuilder(schema, self.messages)
        try:
            name = builder.typed_message(schema, tool.name)
        except (UntypableError, RecursionError) as error:
            is_deep = isinstance(error, RecursionError)
            self._note_unchecked("nests too deeply" if is_deep else str(error), tool.name)
            if not holds_secret(schema, schema):
                return {"params": "json"}
            builder = MessageBuilder(schema, self.messages, checked=False)
            name = builder.open_message(schema, tool.name)
        self._collect(builder)
        # The default for `nulls` would take a null out of the call.
        keys = {"params": f"{PACKAGE}.{name}", "nulls": "keep"}
        if builder.objects[True]:
            self.notes += [Note(_KEPT, place) for place in builder.objects[True]]
            self.notes += [Note(_KEPT_IN_CLOSED, place) for place in builder.objects[False]]
            return keys | {"unknown_fields": "keep"}
        if builder.objects[None]:
            self.notes.append(Note(_DENIED, tool.name))
        return keys

    def _result_type(self, root: Schema, place: str) -> str | None:
        """Return a type that marks the result's secrets, or None if no field can stand for one."""
        schema, form = _unwrapped(root), "{}"
        with suppress(UntypableError, RecursionError):
            if (flat := flatten(schema, root)).get("type") == "array":
                schema, form = flat.get("items"), "list<{}>"
        if not declared_keys(schema, root) or has_secret_without_key(schema, root):
            return None
        builder = MessageBuilder(root, self.messages, checked=False)
        try:
            name = builder.typed_message(schema, place)
        except (UntypableError, RecursionError):
            builder = MessageBuilder(root, self.messages, checked=False)
            name = builder.open_message(schema, place)
        self._collect(builder)
        return form.format(f"{PACKAGE}.{name}")

    def _collect(self, builder: MessageBuilder) -> None:
        self.messages |= builder.texts
        self.notes += builder.notes

    def _note_unchecked(self, clause: str, place: str) -> None:
        self.notes.append(Note(f"The params are not checked, as their schema {clause}", place))


def _tags(tool: Tool) -> list[str]:
    applies = {
        "writes": not tool.read_only,
        "destructive": tool.destructive,
        "open_world": tool.open_world,
    }
    return [tag for tag in TAGS if applies[tag]]


def _unwrapped(result: Schema) -> Any:
    """The schema inside the `{"result": …}` of Python servers, which the gateway removes."""
    is_made_up = result.get("x-fastmcp-wrap-result") or str(result.get("title")).endswith("Output")
    match result.get("properties"):
        case {"result": inner, **others} if is_made_up and not others:
            return inner
    return result
