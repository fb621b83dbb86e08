"""The values in the rules that a decision's records did not meet."""

import json
from collections.abc import Iterable
from typing import NamedTuple, Self

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.audit_client.reader import LedgerReader, PastRetention
from statelatch_sidecar.audit_client.records import AuditRecord
from statelatch_sidecar.domain.values import Json


class RuleValue(NamedTuple):
    """`statelatch.v1.RuleValue` explains each member."""

    name: str
    kind: str
    value: Json
    problem: str
    definition: str
    omitted_count: int

    @classmethod
    def of(cls, sent: pb.RuleValue) -> Self:
        value = json.loads(sent.value_json or "null")
        return cls(sent.name, sent.kind, value, sent.problem, sent.definition, sent.omitted_count)


# By a record's number, and then by rule.
RuleValues = dict[int, dict[str, list[RuleValue]]]


async def read_rule_values(ledger: LedgerReader, records: Iterable[AuditRecord]) -> RuleValues:
    found: RuleValues = {}
    for record in records:
        if record.findings and record.kind != "event":
            try:
                rules = (await ledger.explain(record)).rules
            except PastRetention:
                continue
            found[record.number] = {r.rule: list(map(RuleValue.of, r.values)) for r in rules}
    return found
