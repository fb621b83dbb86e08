"""A session on the bare engine, driven in the words that a policy's author would use."""

import contextlib
import json

import pytest

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.times import SECOND_US

START_US = 1_715_803_200 * SECOND_US  # 2024-05-15T20:00:00Z


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def rules(answer):
    """The rules that a decision or a settlement found unmet."""
    return [finding.rule for finding in answer.findings]


@contextlib.contextmanager
def refused(cause, match=None):
    with pytest.raises(CallError, match=match) as raised:
        yield raised
    assert raised.value.cause.name == cause, raised.value


class Script:
    def __init__(self, policy, subject="u1", *, engine=None, session_id="s1", attributes=None):
        self.engine = engine or InMemoryEngine(policy, START_US)
        self.id = session_id
        self.records = []
        self.run(commands.Open(session_id, b"salt" * 4, subject, attributes or {}))

    def another(self, session_id, subject="u1"):
        """A second session in the same sidecar."""
        return Script(None, subject, engine=self.engine, session_id=session_id)

    def run(self, command, actor="local"):
        self.reply = self.engine.run(command, actor)
        self.records += self.reply.records
        return self.reply

    def propose(self, action="", params=None, **options):
        """The decision. Its id is `self.last_id`. Params are a value, or JSON text."""
        self.last_id = options.pop("decision_id", None) or self.engine.next_id()
        text = None if params is None else as_text(params)
        command = commands.Propose(
            self.id, self.last_id, action=action, params_json=text, **options
        )
        return self.run(command).decision_state.decision

    def report(self, result="", *, of=None, **other):
        """Report on the last proposal, or on the decision id `of`. Gives the settlement."""
        content = other or {"result_text": as_text(result)}
        return self.run(commands.Report(of or self.last_id, **content)).decision_state.settlement

    def do(self, action, params=None, result="", **options):
        decision = self.propose(action, params, **options)
        assert decision.verdict == "allow", decision.message
        settlement = self.report(result)
        assert not settlement.findings, settlement.findings
        return settlement

    def event(self, name, data=None, **options):
        text = None if data is None else as_text(data)
        decision_id = options.pop("decision_id", None) or self.engine.next_id()
        command = commands.SendEvent(self.id, decision_id, name, data_json=text, **options)
        return self.run(command).decision_state.decision

    def resolve(self, approve=True, *, of=None, by="first", **options):
        """Answer the review of the last proposal, or that of the decision id `of`."""
        if "params" in options:
            options["params_json"] = as_text(options.pop("params"))
        request_id = options.pop("request_id", by)
        command = commands.Resolve(of or self.last_id, approve, request_id, **options)
        return self.run(command, by).decision_state.decision

    def claim(self, of=None):
        return self.run(commands.Claim(of or self.last_id)).decision_state.decision

    def release(self, hold_id=None, *, by="first", **options):
        """Release the oldest hold, or the one that is named."""
        self.run(commands.Release(hold_id or self.session.holds[0].hold_id, by, **options), by)

    def write(self, entity, fields, *, by_admin=False, versions=None, **options):
        """SetFields or CorrectEntity, at the current versions unless others are given."""
        current = self.session.entity(entity).meta.field_versions
        expected = current if versions is None else versions
        command = commands.SetFields(
            self.id,
            self.engine.next_id(),
            entity,
            as_text(fields),
            expected_versions=expected,
            by_admin=by_admin,
            **options,
        )
        self.run(command)

    def close(self):
        self.run(commands.Close(self.id))

    def pack(self, type_name, **fields):
        """A message of the policy, as an `Any` carries it."""
        message = self.engine.policy.types.find(type_name).message_class(**fields)
        return commands.Packed(type_name, message.SerializeToString())

    def wait(self, seconds):
        self.engine.now_us += int(seconds * SECOND_US)
        self.run(commands.Expire(self.id))

    def decision_state(self, decision_id=None):
        return self.engine.state.decision_state(decision_id or self.last_id)

    @property
    def session(self):
        return self.run(commands.GetSession(self.id)).session

    @property
    def state(self):
        return self.session.status.state

    @property
    def holds(self):
        return [hold.cause for hold in self.session.holds]

    @property
    def alerts(self):
        return [record.body.message for record in self.records if record.header.kind == "alert"]

    def entity(self, name):
        return self.engine.policy.entities[name].shape.with_zeros(self.session.entity(name).fields)

    def kinds(self):
        return [record.header.kind for record in self.records]
