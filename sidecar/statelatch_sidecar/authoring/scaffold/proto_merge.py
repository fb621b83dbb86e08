"""Carrying a change in a tool's schema into messages that their author may have edited.

It is a three-way merge by field: of what `init` wrote for the old schema, what it would write for
the new one, and what the policy has now. Whatever the author wrote stays.
"""

import re
from collections.abc import Mapping
from copy import deepcopy

from statelatch_sidecar.authoring.scaffold.names import unused
from statelatch_sidecar.authoring.scaffold.proto_text import Message, ProtoText, Statement


class MergeConflict(Exception):
    """A change that would lose something that the author wrote. The text says what to do."""


class MessageMerger:
    """Merges one tool's messages into a file, and collects notes on what it leaves."""

    def __init__(self, file: ProtoText, old: Mapping[str, Message], new: Mapping[str, Message]):
        self._file, self._old, self._new = file, old, new
        self._before = deepcopy(file.messages)
        # By a message of the file and the new one that it becomes, the name of the result.
        self._merged: dict[tuple[str, str], str] = {}
        self._added: dict[str, str] = {}
        self.notes: list[str] = []

    def merge(self, own: str, old: str, new: str) -> str:
        """Bring the file's message `own` from `old` to `new`, and return the result's name."""
        if name := self._merged.get((own, new)):
            return name
        name, message = own, deepcopy(self._before[own])
        if any(earlier == own for earlier, _ in self._merged):
            # Two places had one message, and now differ. Each keeps the author's edits.
            name = unused(own, self._file.messages)
            self._file.add(name, _renamed(message, own, name))
        self._merged[own, new], self._file.messages[name] = name, message
        before, after = self._old[old].fields, self._new[new].fields
        number, present = message.free_number(), message.fields
        merged = (self._statement(name, each, before, after) for each in message.body)
        message.body = [each for each in merged if each]
        for field, statement in after.items():
            if field in present:
                continue
            if field not in before:
                message.body.append(self._imported(statement).with_number(number))
                number += 1
            elif not statement.declares_the_same(before[field]):
                self.notes.append(f"`{name}` has no plain field `{field}`, so that is not updated.")
        return name

    def add(self, new: str) -> str:
        """Add a new message and those that it uses to the file, and return its name there."""
        if new not in self._added:
            name = self._added[new] = unused(new, self._file.messages)
            message = _renamed(deepcopy(self._new[new]), new, name)
            self._file.add(name, message)
            message.body = [self._imported(each) for each in message.body]
        return self._added[new]

    def _statement(
        self, owner: str, own: Statement, before: dict[str, Statement], after: dict[str, Statement]
    ) -> Statement | None:
        """Return what becomes of one of the author's statements."""
        if own.field_name not in before:
            return own
        old, new = before[own.field_name], after.get(own.field_name)
        nested = old.type_name in self._old and own.type_name in self._before
        is_edited = not own.declares_the_same(old.with_type(own.type_name) if nested else old)
        place = f"`{owner}.{own.field_name}`"
        keeps_message = nested and new is not None and new.type_name in self._new
        loses_edits = nested and not keeps_message and self.is_edited(own.type_name, old.type_name)
        if loses_edits or (new is None and is_edited):
            raise MergeConflict(
                f"The server has dropped or replaced {place}, which you have edited. "
                "Move its rules to the param that takes its place, and delete the field."
            )
        if new is None:
            return _comments_alone(own, old)
        if keeps_message:
            name = self.merge(own.type_name, old.type_name, new.type_name)
            own, old, new = (each.with_type(name) for each in (own, old, new))
        own = own._replace(above=_merged_comments(own.above, old.above, new.above))
        if new.declares_the_same(old):
            return own
        if is_edited:
            self.notes.append(f"{place} stays as you wrote it. The server now has: {new.code}")
            return own
        new = new if keeps_message else self._imported(new)
        return own._replace(code=new.with_number(own.number).code)

    def _imported(self, statement: Statement) -> Statement:
        is_message = statement.type_name in self._new
        return statement.with_type(self.add(statement.type_name)) if is_message else statement

    def is_edited(self, own: str, old: str, outer: tuple[str, ...] = ()) -> bool:
        """Whether the author has written anything into a message, or into one that it uses."""
        written = self._old[old].fields
        for each in () if own in outer else self._before[own].body:
            if (base := written.get(each.field_name or "")) is None:
                return True
            if base.type_name in self._old and each.type_name in self._before:
                if self.is_edited(each.type_name, base.type_name, (*outer, own)):
                    return True
                base = base.with_type(each.type_name)
            if not each.declares_the_same(base):
                return True
        return False


def _renamed(message: Message, old: str, new: str) -> Message:
    message.head = re.sub(rf"\b{old}\b", new, message.head, count=1)
    return message


def _merged_comments(own: str, old: str, new: str) -> str:
    """Return a field's comments with the server's new words in place of its old ones."""
    old, new = old.rstrip(" "), new.rstrip(" ")
    if not old:
        return new + own
    return own.replace(old, new, 1)


def _comments_alone(own: Statement, old: Statement) -> Statement | None:
    """Return what the author wrote around a field that is gone, if anything."""
    above = _merged_comments(own.above, old.above, "")
    return Statement(above, "", own.after.lstrip(" ")) if (above + own.after).strip() else None
