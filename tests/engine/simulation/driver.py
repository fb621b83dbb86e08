"""A careless host and a careless model, over several sessions and subjects. It checks nothing."""

import json
import random
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from statelatch_sidecar.authoring.in_memory import InMemoryEngine
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.errors import CallError
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.engine import Result
from tests.engine.simulation.staff import Staff
from tests.support.script import START_US

SESSIONS = 4
# What a command meant when the driver spoilt it on purpose.
BROKEN = "broken"
FAILED = "failed"
UNKNOWN = "unknown"
# What a model adds to a call, and the policy removes.
PADDING = {"card": None, "wrapped": True}


@dataclass
class Move:
    command: commands.Command
    # What the driver put into it: an (action, params), a result, an event's data, or a word above.
    meant: Any
    now_us: int
    reply: Result | None = None
    error: CallError | None = None


class Driver:
    def __init__(self, world, seed):
        self.world = world
        self.rng = random.Random(seed)
        self.engine = InMemoryEngine(world.policy, START_US)
        # The last view of each session that is still in use.
        self.sessions = {}
        self.grants = {}
        self.unreported = []
        self.sent = []
        self.staff = Staff(self)
        self.weights = {
            self.propose: 44,
            self.report: 30,
            self.send_event: 11,
            self.report_again: 4,
            self.repeat: 4,
            self.reuse_id: 1,
            self.pass_time: 4,
            self.close: 0.3,
        }

    def moves(self, count):
        for _ in range(count):
            weights = self.weights | self.staff.weights
            [choice] = self.rng.choices(list(weights), list(weights.values()))
            if len(self.sessions) < SESSIONS:
                choice = self.open
            yield self._run(*choice())

    def _run(self, command, meant):
        move = Move(command, meant, self.engine.now_us)
        try:
            move.reply = self.engine.run(
                command, "reviewer" if isinstance(command, commands.Resolve) else "local"
            )
        except CallError as error:
            move.error = error
            return move
        self.sent.append((command, meant))
        session = move.reply.session
        if session_id := session.identity.session_id:
            self.sessions[session_id] = session
            if not session.allowed_actions and self.rng.random() < 0.5:
                del self.sessions[session_id]
        for record in move.reply.records:
            self.staff.read(record)
            if record.body.grant:
                self.grants[command.decision_id] = record.body.decision
                self.unreported.append(command.decision_id)
        return move

    def _session_id(self):
        return self.rng.choice(list(self.sessions))

    def open(self):
        name = self.engine.next_id()
        subjects = [s.identity.subject for s in self.sessions.values() if not s.holds]
        subject = self.rng.choice(subjects) if subjects and self.rng.random() < 0.8 else f"u-{name}"
        return commands.Open(f"s-{name}", self.rng.randbytes(16), subject), None

    def close(self):
        return commands.Close(self._session_id()), None

    def pass_time(self):
        self.engine.now_us += self.rng.choice([1, 1, 5, 10, 10, 30, 60, 300, 3600]) * SECOND_US
        return self.rng.choice([commands.Expire, commands.GetSession])(self._session_id()), None

    def propose(self):
        rng, states, session_id = self.rng, self.world.states, self._session_id()
        session = self.sessions[session_id]
        fitting = states[session.status.state]
        anything = [action for actions in states.values() for action in actions]
        action = rng.choice(fitting if fitting and rng.random() < 0.92 else anything)
        params = self.world.params(rng, action)
        padding = PADDING if action in self.world.dropping and rng.random() < 0.3 else {}
        content, meant = self._spelt(action, json.dumps(params | padding)), (action, params)
        if rng.random() < 0.12:
            content, meant = self._spoilt(action, params), BROKEN
        command = commands.Propose(
            session_id,
            self.engine.next_id(),
            turn_id=rng.choice(["", "", f"t{len(self.sent) // 20}"]),
            confidence=rng.choice([0.9] * 8 + [0.2]),
            expected_fingerprint=rng.choice([""] * 25 + [session.fingerprint] * 4 + ["old"]),
            validate_only=rng.random() < 0.05,
            **content,
        )
        return command, meant

    def _spelt(self, action, text):
        outputs = [
            f'{{"action": "{action}", "params": {text}}}',
            f'{{"type": "tool_use", "name": "{action}", "input": {text}}}',
            json.dumps({"function": {"name": action, "arguments": text}}),
        ]
        call = {"action": action, "params_json": text}
        return self.rng.choice([call, {"model_output": self.rng.choice(outputs)}])

    def _spoilt(self, action, params):
        rng, text = self.rng, json.dumps(params)
        name = rng.choice([*params] if action in self.world.dropping else [*params, "extra"])
        wrong = rng.choice(["[]", "{}", "2.5", "NaN", "1e999", '"\\u0000"', "9" * 30])
        content = self._spelt(action, text)
        key = "params_json" if "action" in content else "model_output"
        spoilt = [
            {**content, key: content[key][: rng.randrange(1, len(content[key]))]},
            self._spelt(action, json.dumps({**params, name: "?"}).replace('"?"', wrong)),
            self._spelt(action + "s", text),
            {"model_output": f"I will now {action}."},
        ]
        for name in params:
            spoilt.append(self._spelt(action, json.dumps({**params, name: None})))
            spoilt.append(
                self._spelt(action, f'{text[:-1]}, "{name}": {json.dumps(params[name])}}}')
            )
        return rng.choice(spoilt)

    def report(self):
        if not self.unreported:
            return self.propose()
        return self._report(self.unreported.pop(self.rng.randrange(len(self.unreported))))

    def report_again(self):
        if not self.grants:
            return self.propose()
        return self._report(self.rng.choice(list(self.grants)[-10:]))

    def _report(self, decision_id):
        decision, chance = self.grants[decision_id], self.rng.random()
        result = self.world.result(self.rng, decision.action, decision.params)
        if chance < 0.12:
            return commands.Report(decision_id, error="Declined."), FAILED
        if chance < 0.17 and decision.action == "pay":
            return commands.Report(decision_id, result_text="Error: declined."), FAILED
        if chance < 0.21:
            self.unreported.append(decision_id)
            return commands.Report(decision_id, unknown="Timed out."), UNKNOWN
        if chance < 0.24 and result is not None:
            return commands.Report(decision_id, result_text=json.dumps(result)[:-1]), BROKEN
        return commands.Report(decision_id, result_text=json.dumps(result)), result

    def send_event(self):
        name, data = self.world.event(self.rng)
        text, meant = json.dumps(data), data
        if self.rng.random() < 0.1:
            text, meant = json.dumps({**data, "extra": 1}), BROKEN
        event = commands.SendEvent(self._session_id(), self.engine.next_id(), name, data_json=text)
        return event, meant

    def repeat(self):
        return self.rng.choice(self.sent[-30:])

    def reuse_id(self):
        command, meant = self.propose()
        used = [c for c, _ in self.sent[-30:] if isinstance(c, commands.Propose)]
        if used and not used[-1].validate_only:
            ids = {"session_id": used[-1].session_id, "decision_id": used[-1].decision_id}
            command = replace(command, validate_only=False, **ids)
        return command, meant
