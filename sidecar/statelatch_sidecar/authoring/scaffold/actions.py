"""A tool as an action that passes each call on unchanged, or denies it."""

from contextlib import suppress
from typing import Any

from statelatch_sidecar.authoring.scaffold.defaults import stated_defaults
from statelatch_sidecar.authoring.scaffold.messages import MessageBuilder, Note
from statelatch_sidecar.authoring.scaffold.schemas import (
    Schema,
    UntypableError,
    declared_keys,
    flatten,
    subschemas,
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
_GUESSED = (
    "The schema states no default for this object, so rules read its fields' defaults if it is "
    "left out. If the tool makes another value, write that under `defaults`"
)
_MASKED_WHOLE = "Masked as a whole, with `secret`, as the schema has a secret that no key names"


class ActionImporter:
    """Turns tools into entries of `actions`, and collects their messages and notes."""

    def __init__(self) -> None:
        # The text of each message, by its name.
        self.messages: dict[str, str] = {}
        # The messages that no action names. They make their secret fields' names secret anywhere.
        self.name_markers: list[str] = []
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
        if (root := tool.result_schema) and holds_secret(root, root):
            place, (schema, form) = f"{tool.name}.result", _result_form(root)
            if not declared_keys(schema, root) or has_secret_without_key(schema, root):
                secret.append("result")
                self.notes.append(Note(_MASKED_WHOLE, place))
            elif form:
                action["result"] = form.format(f"{PACKAGE}.{self._result(schema, root, place)}")
            else:
                self.name_markers.append(self._result(schema, root, place))
        return action | ({"secret": secret} if secret else {})

    def _params(self, tool: Tool) -> dict[str, Any]:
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
        keys: dict[str, Any] = {"params": f"{PACKAGE}.{name}", "nulls": "keep"}
        if defaults := dict(stated_defaults(name, builder.fields)):
            keys["defaults"] = defaults
            guessed = (path for path, value in defaults.items() if value == {})
            self.notes += [Note(_GUESSED, f"{tool.name}.{path}") for path in guessed]
        if builder.objects[True]:
            self.notes += [Note(_KEPT, place) for place in builder.objects[True]]
            self.notes += [Note(_KEPT_IN_CLOSED, place) for place in builder.objects[False]]
            return keys | {"unknown_fields": "keep"}
        if builder.objects[None]:
            self.notes.append(Note(_DENIED, tool.name))
        return keys

    def _result(self, schema: Any, root: Schema, place: str) -> str:
        """Write a message that marks the secrets of a result's object, and return its name."""
        builder = MessageBuilder(root, self.messages, checked=False)
        try:
            name = builder.typed_message(schema, place)
        except (UntypableError, RecursionError):
            builder = MessageBuilder(root, self.messages, checked=False)
            name = builder.open_message(schema, place)
        self._collect(builder)
        return name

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


def _result_form(root: Schema) -> tuple[Any, str | None]:
    """Return the schema of a result's objects, and the pattern of its type, such as `list<{}>`.

    There is no pattern if a result may be something that the type would refuse, such as null.
    """
    schema, form = unwrapped(root), "{}"
    kinds = _kinds(schema, root)
    with suppress(UntypableError, RecursionError):
        if (flat := flatten(schema, root)).get("type") == "array":
            schema, form = flat.get("items"), "list<{}>"
            kinds = (kinds - {"array"}) | _kinds(schema, root)
    # Without a mark, what looks like a wrapper may be the tool's own object, which would stay.
    is_marked = root.get("x-fastmcp-wrap-result") or str(root.get("title")).endswith("Output")
    is_sure = is_marked or unwrapped(root) is root
    return schema, form if is_sure and kinds <= {"object"} else None


def _kinds(schema: Any, root: Schema) -> set[str]:
    """Return the JSON types that a schema names, in any branch."""
    named = (part.get("type", []) for part in subschemas(schema, root))
    return {str(kind) for each in named for kind in (each if isinstance(each, list) else [each])}


def unwrapped(result: Schema) -> Any:
    """The schema inside the `{"result": …}` of Python servers, which the gateway removes."""
    match result.get("properties"):
        case {"result": inner, **others} if not others:
            return inner
    return result
