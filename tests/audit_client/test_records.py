"""Typed records, from what a sidecar of this release or a later one sends."""

import json

import pytest
from msgspec.structs import fields

from statelatch.v1.record_pb2 import LedgerRecord
from statelatch_sidecar.audit_client import bodies
from statelatch_sidecar.audit_client.records import AuditRecord, json_line
from statelatch_sidecar.domain import commands, decision, record, session


def names(*structs):
    tags = {struct.__struct_config__.tag_field for struct in structs} - {None}
    return tags | {field.encode_name for struct in structs for field in fields(struct)}


@pytest.mark.parametrize(
    ("view", "stored"),
    [
        (bodies.RecordBody, [record.Body, session.Status]),
        (bodies.CommandView, commands.Command.__args__),
        (bodies.DecisionView, [decision.Decision]),
        (bodies.FindingView, [decision.Finding]),
        (bodies.SettlementView, [decision.Settlement]),
        (bodies.HoldView, [session.Hold]),
    ],
)
def test_a_view_reads_only_members_that_the_engine_writes(view, stored):
    assert names(view) <= names(*stored)


def test_a_later_releases_record_is_read_and_exported_whole():
    finding = {"rule": "new", "message": "No.", "effect": "quarantine", "weight": 2}
    body = {
        "command": {"type": "teleport", "comment": "Why not?"},
        "decision": {"findings": [finding], "params": {"id": 2**70}},
        "moods": ["calm"],
    }
    read = AuditRecord.of(LedgerRecord(kind=99, body_json=json.dumps(body)))
    assert (read.kind, read.body.command.comment) == ("99", "Why not?")
    assert [finding.effect for finding in read.findings] == ["quarantine"]
    assert read.body.decision.params == {"id": 2**70}
    assert json.loads(json_line(read))["body"] == body
