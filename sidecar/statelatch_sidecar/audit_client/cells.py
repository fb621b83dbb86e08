"""Cells together with the records that wrote them, as `DiffSession` gives them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from statelatch.v1.audit_service_pb2 import DiffSessionResponse
from statelatch_sidecar.audit_client.changes import CellChange
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.domain.formatting import literal
from statelatch_sidecar.domain.values import Json


@dataclass(frozen=True)
class WrittenCell:
    """A change to a cell, and the last record that wrote the cell. That record has no body."""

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

    def as_json(self) -> dict[str, Json]:
        """Return the value as it was left, and the record that wrote it."""
        members = self.change.as_json()
        del members["old"]
        members["value"] = members.pop("new")
        return {**members, "written_by": self.writer_json()}

    def writer_json(self) -> dict[str, Json]:
        names = """number chain sequence time kind
            session_id decision_id action actor source policy_version"""
        return {name: getattr(self.record, name) for name in names.split()}

    def describe_value(self) -> str:
        """Return the cell's path and the value that the change left in it."""
        path, value = self.change.path, self.change.new
        return f"{path} was removed" if value is None else f"{path} = {literal(value)}"

    def describe_write(self, session_id: str) -> str:
        """Return the write's record and cause in a few words, for a reader of this session."""
        return f"record {self.record.number}{self.describe_place(session_id)}, {self.change.cause}"

    def describe_place(self, session_id: str) -> str:
        """Return where the cell was written, or "" if that was in this session."""
        writer = self.record.session_id
        if writer == session_id:
            return ""
        return f" in session {writer}" if writer else " outside any session"
