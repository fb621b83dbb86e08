"""The driver's moves for people, and for a host that waits on them. They act on old news too."""

import json

from statelatch_sidecar.domain import commands


class Staff:
    def __init__(self, driver):
        self.driver, self.rng, self.world = driver, driver.rng, driver.world
        self.reviews, self.unanswered, self.unclaimed = [], [], []
        self.holds, self.unreleased = [], []
        self.paused = False

    @property
    def weights(self):
        """Whatever waits is likely to be attended to soon."""
        return {
            self.resolve: bool(self.reviews) + 5 * bool(self.unanswered),
            self.claim: bool(self.reviews) + 5 * bool(self.unclaimed),
            self.withdraw: 0.7 * bool(self.reviews),
            self.release: bool(self.holds) + 8 * bool(self.unreleased),
            self.resume: 30 if self.paused else 0.2,
            self.write: 3 + 7 * bool(self.unclaimed),
        }

    def read(self, record):
        body = record.body
        if body.review:
            self.reviews.append(record.header.decision_id)
            self.unanswered.append(record.header.decision_id)
        if record.header.kind == "hold":
            self.holds.append(body.hold)
            self.unreleased.append(body.hold)
        if body.agent:
            self.paused = body.agent.paused

    def _next(self, waiting, known):
        if waiting and self.rng.random() < 0.85:
            return waiting.pop(self.rng.randrange(len(waiting)))
        return self.rng.choice(known[-4:])

    def resolve(self):
        decision_id = self._next(self.unanswered, self.reviews)
        self.unclaimed.append(decision_id)
        return commands.Resolve(decision_id, self.rng.random() < 0.85, self._id()), None

    def claim(self):
        return commands.Claim(self._next(self.unclaimed, self.reviews), self._id()), None

    def withdraw(self):
        return commands.Withdraw(self.rng.choice(self.reviews[-2:])), None

    def release(self):
        rng, hold = self.rng, self._next(self.unreleased, self.holds)
        options, result = {"state": rng.choice([""] * 12 + [*self.world.exits, "nowhere"])}, None
        if hold.cause == "bad_result" and rng.random() < 0.7:
            options["state"] = self.driver.engine.state.session(hold.session_id).status.state
        if hold.cause == "unknown_outcome" and rng.random() < 0.9:
            options |= {"succeeded": rng.random() < 0.6, "skip_steps": rng.random() < 0.2}
            if options["succeeded"]:
                decision = self.driver.grants[hold.decision_id]
                result = self.world.result(rng, decision.action, decision.params)
                options["result_text"] = json.dumps(result)
        return commands.Release(hold.hold_id, self._id(), **options), result

    def resume(self):
        return commands.Resume(self._id()), None

    def write(self):
        rng, sessions = self.rng, list(self.driver.sessions.values())
        session = rng.choice([s for s in sessions if s.reviews] * 4 + sessions)
        entity, name, values = rng.choice(self.world.writable)
        by_admin = rng.random() < 0.7
        by_key = by_admin and entity == self.world.entities[1] and rng.random() < 0.5
        command = commands.SetFields(
            "" if by_key else session.identity.session_id,
            self._id(),
            entity,
            json.dumps({name: rng.choice(values)}),
            shared_key=session.identity.subject if by_key else "",
            expected_versions=rng.choice([session.entity(entity).meta.field_versions] * 5 + [{}]),
            by_admin=by_admin,
        )
        return command, None

    def _id(self):
        return self.driver.engine.next_id()
