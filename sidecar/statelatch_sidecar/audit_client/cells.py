"""Cells (a top-level field, or one entry of a map) and the writes that changed them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Self

from statelatch.v1.audit_service_pb2 import DiffSessionResponse
from statelatch_sidecar.audit_client.formatting import literal
from statelatch_sidecar.audit_client.records import AuditRecord


@dataclass(frozen=True)
class CellChange:
    """`statelatch.v1.FieldChange` explains each member. A value of None is an absent one."""

    entity: str
    field: str
    key: str | None
    shared_key: str
    old: Any
    new: Any
    version: int
    cause: str

    @classmethod
    def all_in(cls, record: AuditRecord) -> list[Self]:
        absent = {"key": None, "shared_key": "", "old": None, "new": None}
        return [
            cls(**{name: (absent | change)[name] for name in cls.__annotations__})
            for change in record.body.get("changes", ())
        ]

    @property
    def path(self) -> str:
        return cell_path(f"{self.entity}.{self.field}", self.key)

    @property
    def left(self) -> str:
        """The words that follow the path, to say how the change left the cell."""
        return "was removed" if self.new is None else f"= {literal(self.new)}"

    def within(self, name: str) -> bool:
        """Whether it belongs to `entity`, or to `entity.field`."""
        return name in (self.entity, f"{self.entity}.{self.field}")

    def narrowed(self) -> list[tuple[str, Any, Any]]:
        """The path and values of each innermost member that differs.

        Where only a masked part has changed there is none, and the whole cell stands for it.
        """
        return list(_differing(self.path, self.old, self.new)) or [(self.path, self.old, self.new)]


@dataclass(frozen=True)
class WrittenCell:
    """A change, and the record that made it or, of several, the last. That record has no body."""

    change: CellChange
    record: AuditRecord

    @classmethod
    def all_in(cls, diff: DiffSessionResponse) -> Iterator[Self]:
        for difference in diff.differences:
            sent = difference.change
            change = CellChange(
                entity=sent.entity,
                field=sent.field,
                key=sent.key if sent.HasField("key") else None,
                shared_key=sent.shared_key,
                old=json.loads(sent.old_json or "null"),
                new=json.loads(sent.new_json or "null"),
                version=sent.version,
                cause=sent.cause,
            )
            yield cls(change, AuditRecord.of(difference.written_by))

    def as_json(self) -> dict[str, Any]:
        """The value as it was left, and who wrote it."""
        members = {name: value for name, value in vars(self.change).items() if name != "old"}
        members["value"] = members.pop("new")
        return {"path": self.change.path, **members, "written_by": self.writer()}

    def writer(self) -> dict[str, Any]:
        names = """number chain sequence time kind
            session_id decision_id action actor source policy_version"""
        return {name: getattr(self.record, name) for name in names.split()}

    def origin(self, session_id: str) -> str:
        """The write in a few words, as the session sees it."""
        return f"record {self.record.number}{self.elsewhere(session_id)}, {self.change.cause}"

    def elsewhere(self, session_id: str) -> str:
        """Where it was written, unless that was in this session."""
        writer = self.record.session_id
        if writer == session_id:
            return ""
        return f" in session {writer}" if writer else " outside any session"


def cell_path(name: str, key: str | None) -> str:
    return name if key is None else f"{name}[{literal(key)}]"


def member_path(path: str, key: str) -> str:
    """Return the path of an object's member: `a.b`, or `a["b c"]` if the key is no identifier."""
    return f"{path}.{key}" if key.isidentifier() else cell_path(path, key)


def _differing(path: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _differing(member_path(path, key), old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(zip_longest(old, new)):
            yield from _differing(f"{path}[{index}]", before, after)
    elif old != new:
        yield path, old, new
