"""`ExplainRecord`: the values in the rules that a record did not meet."""

import asyncio
from functools import partial
from itertools import islice

from statelatch.v1 import audit_service_pb2 as pb
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import RuleValue, explain, explained_under
from statelatch_sidecar.ledger.chain import unseal
from statelatch_sidecar.ledger.loading import decision_states_from, stored_policies
from statelatch_sidecar.ledger.past_state import PastState
from statelatch_sidecar.ledger.store import Entry, Reader
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError

_KEPT_POLICIES = 4
# How many values of one rule are sent, and how many elements of one value.
_VALUES, _ELEMENTS = 100, 100
# With these, an answer stays within the 4 MiB that a client takes by default.
_VALUE_BYTES, _ANSWER_BYTES = 64 * KIB, 1024 * KIB


class Explainer:
    """Explains the records of one ledger, and keeps the last few policies compiled."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._policies: dict[str, Policy | None] = {}

    async def explain(
        self, entry: Entry, max_shared_writes: int, *, reveal: bool
    ) -> pb.ExplainRecordResponse:
        record, progress = unseal(entry), await self._decision_after(entry)
        if not (progress and (version := explained_under(record, progress))):
            return pb.ExplainRecordResponse()
        if (policy := await self._policy(version)) is None:
            return pb.ExplainRecordResponse()
        async with self._reader.snapshot() as snapshot:
            past = PastState(snapshot, entry, max_shared_writes)
            rules = await past.run(
                partial(explain, policy, past, record, progress, past.is_lost, reveal=reveal)
            )
        response, room_bytes = pb.ExplainRecordResponse(), _ANSWER_BYTES
        for rule, values in rules.items():
            explanation = response.rules.add(rule=rule)
            for value in values[:_VALUES]:
                explanation.values.append(_message(value, min(room_bytes, _VALUE_BYTES)))
                room_bytes -= explanation.values[-1].ByteSize()
        return response

    async def _decision_after(self, entry: Entry) -> DecisionState | None:
        """Return the state of a record's decision as it was just after that record."""
        decision_id = entry.decision_id or ""
        entries = await self._reader.entries_of_decisions([decision_id]) if decision_id else []
        so_far = [each for each in entries if each.number <= entry.number]
        if any(each.dropped for each in (entry, *so_far)):
            message = f"a body that record {entry.number} rests on is dropped"
            raise CallError(Cause.BODY_DROPPED, message)
        progress: DecisionState | None = decision_states_from(so_far).get(decision_id)
        return progress

    async def _policy(self, version: str) -> Policy | None:
        """Return the policy of a version, or None if this release cannot load it."""
        if version in self._policies:
            return self._policies[version]
        text = dict(await stored_policies(self._reader))[version]
        policy: Policy | None
        try:
            policy = await asyncio.to_thread(load_stored_policy, text)
        except PolicyError:
            policy = None
        self._policies = dict([*self._policies.items(), (version, policy)][-_KEPT_POLICIES:])
        return policy


def _message(found: RuleValue, limit_bytes: int) -> pb.RuleValue:
    message = pb.RuleValue(
        name=found.name[:1000], kind=found.kind, definition=found.definition, problem=found.problem
    )
    if found.problem:
        return message
    value = found.value
    if isinstance(value, list | dict):
        message.omitted_count = max(len(value) - _ELEMENTS, 0)
        value = type(value)(islice(value.items() if isinstance(value, dict) else value, _ELEMENTS))
    if len((text := json_text(value)).encode()) > limit_bytes:
        message.problem, message.omitted_count = "it is too large to show", 0
    else:
        message.value_json = text
    return message
