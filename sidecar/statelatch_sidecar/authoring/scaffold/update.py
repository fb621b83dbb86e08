"""Bringing a policy up to date with new pins, without losing a rule or a comment."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from statelatch_sidecar.authoring.scaffold.actions import PACKAGE, TAGS, ActionImporter
from statelatch_sidecar.authoring.scaffold.project import IMPORTS, PINS, PROTO, proto_file
from statelatch_sidecar.authoring.scaffold.proto_merge import MergeConflict, MessageMerger
from statelatch_sidecar.authoring.scaffold.proto_text import Message, ProtoText
from statelatch_sidecar.authoring.scaffold.schemas import (
    MEMBER_KEYWORDS,
    Schema,
    declared_keys,
    subschemas,
)
from statelatch_sidecar.authoring.scaffold.yaml_edits import SharedValue, YamlFile
from statelatch_sidecar.authoring.tool_names import action_names, plain_name, qualified_name
from statelatch_sidecar.formats.tool_lists import Tool, read_tool_list
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.pins import Definition, Pins
from statelatch_sidecar.policy.problems import listing
from statelatch_sidecar.policy.shapes import MessageShape

_MESSAGE = re.compile(rf"{re.escape(PACKAGE)}\.(\w+)")


class Update(NamedTuple):
    """The new text of each file that changes, in the order to write them, and what to tell."""

    files: dict[Path, str]
    notes: list[str]


class _Import(NamedTuple):
    """What `init` writes for one tool."""

    action: dict[str, Any]
    messages: Mapping[str, Message]
    name_markers: list[str]
    result_schema: Schema | None


def _tool_of(name: str, definition: Definition) -> Tool:
    """Return a pinned tool under its listed name. Raises `ToolListError`."""
    return read_tool_list(json.dumps([definition | {"name": name}]).encode()).tools[0]


def updated(policy: Policy, pins: Pins) -> Update:
    """Return the policy's files for new pins. Raises `MergeConflict` or `PolicyError`."""
    editor = _Editor(policy)
    before, after = policy.pins.tools() if policy.pins else {}, pins.tools()
    taken = {_action_of(name, policy) for name in before}
    fresh = action_names([name for name in after if name not in before])
    for name, definition in after.items():
        action = _action_of(name, policy)
        try:
            if policy.pins is None:
                editor.check(action, name, definition)
            elif name not in before:
                editor.add(
                    qualified_name(name) if action in taken else fresh[name], name, definition
                )
            elif definition != before[name] and action in policy.actions:
                editor.change(action, _import(name, before[name]), _import(name, definition))
        except SharedValue:
            advice = "Write that part out in full, and run this again."
            raise MergeConflict(
                f"A YAML anchor shares what `{action}` must change. {advice}"
            ) from None
    for name in before:
        if name not in after and (action := _action_of(name, policy)) in policy.actions:
            editor.notes.append(f"The action `{action}` stays, though its tool is gone.")
    return editor.finish(pins)


class _Editor:
    """The texts of one policy, as they are being changed."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._yaml = policy, YamlFile(policy.text.yaml)
        self._proto = ProtoText(policy.text.protos.get(PROTO) or proto_file([]))
        self._proto_before = self._proto.text()
        self.notes: list[str] = []

    def check(self, action: str, name: str, definition: Definition) -> None:
        """Note where a policy that had no pins differs from a tool. That may be on purpose."""
        if action not in self._policy.actions:
            self.notes.append(f"The policy has no action for `{name}`, and gets none.")
            return
        own = self._policy.actions[action]
        if isinstance(own.params, MessageShape) and own.unknown_fields == "deny":
            declared = _tool_of(name, definition).schema or {}
            if lacking := [
                k for k in declared.get("properties", ()) if k not in own.params.by_json_name
            ]:
                self.notes.append(f"`{action}` denies the server's params {', '.join(lacking)}.")

    def add(self, action: str, name: str, definition: Definition) -> None:
        if action in self._policy.actions:
            self.notes.append(f"`{name}` takes the action `{action}`, with the rules that it has.")
            return
        new = _import(name, definition)
        merger = MessageMerger(self._proto, {}, new.messages)
        for key in new.action.keys() & {"params", "result"}:
            new.action[key] = _added(new.action[key], merger)
        for marker in new.name_markers:
            merger.add(marker)
        self._declare(new.action.get("tags", ()))
        self._yaml.set(("actions", action), new.action)
        if len(self._policy.states) == 1:
            self._yaml.append(("states", self._policy.initial, "actions"), action)
            kind = "lookup" if new.action.get("lookup") else "action"
            self.notes.append(f"The new {kind} `{action}` is permitted, under no rule of its own.")
        else:
            self.notes.append(
                f"No state permits the new action `{action}`. Add it to those that should."
            )

    def change(self, action: str, old: _Import, new: _Import) -> None:
        merger = MessageMerger(self._proto, old.messages, new.messages)
        # Such a result still has a secret, and no type can describe it any more.
        is_untypable = new.name_markers or "result" in new.action.get("secret", ())
        new_types = {"result": "text"} | new.action if is_untypable else new.action
        for key in ("params", "result"):
            self._change_type(action, key, old.action.get(key), new_types.get(key), merger)
        # Nothing says which message is the old marker, so a changed one is added beside it.
        for marker in new.name_markers if new.result_schema != old.result_schema else ():
            merger.add(marker)
        self.notes += merger.notes
        for key, default in (("description", ""), ("unknown_fields", "deny")):
            was, now = old.action.get(key, default), new.action.get(key, default)
            if was != now and (self._yaml.get("actions", action, key) or default) == was:
                self._yaml.set(("actions", action, key), now)
        self._change_defaults(
            action, old.action.get("defaults", {}), new.action.get("defaults", {})
        )
        self._note_lost_secrets(action, old.result_schema, new.result_schema)
        self._change_class(action, old.action, new.action)

    def finish(self, pins: Pins) -> Update:
        policy, files = self._policy, {}
        folder, protos = policy.files[0].parent, dict(policy.text.protos)
        if self._proto.text() != self._proto_before:
            if PROTO not in protos:
                _require_free(folder / PROTO)
                self._yaml.append(("protos",), PROTO)
            if self._proto.package != PACKAGE:
                raise MergeConflict(f"New messages go in {PROTO}, whose package must be {PACKAGE}.")
            for file, use in IMPORTS.items():
                if re.search(use, self._proto.text()):
                    self._proto.require(file)
            files[folder / PROTO] = protos[PROTO] = self._proto.text()
        if policy.pins is None:
            _require_free(folder / PINS)
            self._yaml.set_after("pins", PINS, "protos" if self._yaml.get("protos") else "name")
        written = {policy.files[0]: self._yaml.text} if self._yaml.text != policy.text.yaml else {}
        accepted = {folder / self._yaml.get("pins"): pins.text()}
        # A running gateway may reload in between. It must find the pins that the policy names,
        # and no accepted tool whose action is still the old one.
        files |= (accepted | written) if policy.pins is None else (written | accepted)
        load_stored_policy(
            replace(policy.text, yaml=self._yaml.text, protos=protos, pins=pins.text())
        )
        return Update(files, self.notes)

    def _change_type(
        self, action: str, key: str, old: str | None, new: str | None, merger: MessageMerger
    ) -> None:
        own = self._yaml.get("actions", action, key)
        names = [
            found[1] if (found := _MESSAGE.search(each or "")) else "" for each in (own, old, new)
        ]
        is_ours = names[0] in self._proto.messages and names[1] and not self._is_shared(action, key)
        if is_ours and new in ("json", "text") and not merger.is_edited(names[0], names[1]):
            self._yaml.set(("actions", action, key), new)
            self.notes.append(f"`{key}` of `{action}` is no longer checked, as no type fits.")
        elif is_ours and names[2]:
            name = merger.merge(*names)
            if name != names[0]:
                self._yaml.set(("actions", action, key), own.replace(names[0], name))
        elif key == "result" and new and names[2] and own in (None, "text") and not old:
            # Only a secret gives a result a type.
            self._yaml.set(("actions", action, key), _added(new, merger))
        elif (old or new) and (names[2] or (own or "text") != new):
            self.notes.append(f"`{key}` of `{action}` is left as it is. Check that its type fits.")

    def _change_defaults(self, action: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Follow the server's changes, which are what will run, and keep the author's entries."""
        own = dict(self._yaml.get("actions", action, "defaults") or {})
        kept = {path: value for path, value in own.items() if path in new or path not in old}
        merged = kept | {path: value for path, value in new.items() if old.get(path) != value}
        if merged != own:
            self._yaml.set(("actions", action, "defaults"), merged)

    def _note_lost_secrets(self, action: str, old: Schema | None, new: Schema | None) -> None:
        """Tell of a secret's name that has left a result, as its value may have a new name."""
        lost = (_keys_in(old) - _keys_in(new)) & self._policy.types.secret_field_names
        if lost and (added := _keys_in(new) - _keys_in(old)):
            change = (
                f"has lost the secret {listing(sorted(lost))}, and gained {listing(sorted(added))}"
            )
            advice = "If that is a new name, it is NOT masked until you mark it `debug_redact`."
            self.notes.append(f"The result of `{action}` {change}. {advice}")

    def _is_shared(self, action: str, key: str) -> bool:
        others = (name for name in self._policy.actions if name != action)
        own = self._yaml.get("actions", action, key)
        return any(self._yaml.get("actions", name, key) == own for name in others)

    def _change_class(self, action: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Follow a tool's hints where they ask for more care. A server's word lifts no rule."""
        own, was, now = self._policy.actions[action], old.get("tags", ()), new.get("tags", ())
        if own.lookup and old.get("lookup") and not new.get("lookup"):
            self._yaml.set(("actions", action, "lookup"), False)
            self.notes.append(f"`{action}` is no longer a lookup.")
        for tag in (tag for tag in now if tag not in (*was, *own.tags)):
            self._declare([tag])
            self._yaml.append(("actions", action, "tags"), tag)
            self.notes.append(f"`{action}` gets the tag `{tag}`.")
        declared = (*old.get("secret", ()), *(self._yaml.get("actions", action, "secret") or ()))
        for part in (part for part in new.get("secret", ()) if part not in declared):
            self._yaml.append(("actions", action, "secret"), part)
            self.notes.append(f"`{action}` now keeps its {part} secret.")
        if kept := [tag for tag in was if tag in own.tags and tag not in now]:
            self.notes.append(
                f"`{action}` keeps the tags that its server has dropped: {', '.join(kept)}."
            )

    def _declare(self, tags: list[str]) -> None:
        for tag in tags:
            if tag in self._policy.tags or self._yaml.get("tags", tag):
                continue
            if self._yaml.get("tags"):
                self._yaml.set(("tags", tag), TAGS[tag])
            else:
                self._yaml.set(("tags",), {tag: TAGS[tag]})


def _action_of(name: str, policy: Policy) -> str:
    return qualified if (qualified := qualified_name(name)) in policy.actions else plain_name(name)


def _import(name: str, definition: Definition) -> _Import:
    importer, tool = ActionImporter(), _tool_of(name, definition)
    action = importer.action(tool)
    messages = ProtoText("\n".join(importer.messages.values())).messages
    return _Import(action, messages, importer.name_markers, tool.result_schema)


def _keys_in(schema: Schema | None) -> set[str]:
    """Return the keys that a schema declares, at any depth."""
    root = schema or {}
    parts = subschemas(root, root, MEMBER_KEYWORDS)
    return {key for part in parts for key in declared_keys(part, root)}


def _added(kind: str, merger: MessageMerger) -> str:
    """Return the name of a type, once its messages are in the file."""
    return _MESSAGE.sub(lambda found: f"{PACKAGE}.{merger.add(found[1])}", kind)


def _require_free(path: Path) -> None:
    if path.exists():
        raise MergeConflict(f"{path} is no part of the policy, and is in the way. Move it.")
