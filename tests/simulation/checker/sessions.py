"""What each session should be, worked out from the ledger's commands and the rules alone."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.checker import rules
from tests.simulation.checker.approvals import USER, Approvals, grounds_of
from tests.simulation.checker.promises import (
    AS_CHECKED,
    AS_SEEN,
    DETERMINISTIC,
    FAIL_CLOSED,
    FOLLOWS_OUTCOMES,
    IN_LEDGER,
    ONE_GRANT,
    require,
)


@dataclass
class Session:
    subject: str
    state: str = "out"
    closed: bool = False
    cells: dict = field(default_factory=dict)
    holds: set = field(default_factory=set)
    # By id, the decisions whose grant or review is open.
    waiting: dict = field(default_factory=dict)


@dataclass
class Decision:
    command: dict
    action: str
    verdict: str = ""
    judgement: rules.Judgement | None = None
    expire_us: int = 0
    approvals: Approvals | None = None
    # The command and the judgement of each version of its review.
    versions: list = field(default_factory=list)
    approved: bool = False
    # The request id of the claim that ended its review.
    claim: str | None = None
    granted: bool = False
    outcome: str | None = None

    @property
    def standing(self):
        return self.verdict, self.approved, self.outcome


class Sessions:
    def __init__(self, ledger, seen):
        self._ledger, self._seen = ledger, seen
        self._sessions, self._requests = {}, set()
        self.decisions = {}
        self._wallets = defaultdict(dict)
        # By subject, the decisions whose reservation a failure would return.
        self._reserved = defaultdict(set)
        # By session, subject or decision: how it stood after each command, and at which record.
        self._timelines = defaultdict(lambda: [(0, None)])

    def since(self, owner, sequence):
        """Each way that it has stood since that record. None is for not existing."""
        for at, standing in reversed(self._timelines[owner]):
            yield standing
            if at <= sequence:
                return

    def follow(self, records):
        """The records of one command."""
        (first, opening), last = records[0], records[-1][0]
        command, session_id = opening.get("command", {}), first.get("session_id")
        if first["kind"] == "session_opened":
            self._sessions[session_id] = Session(command["subject"])
        session = self._sessions.get(session_id)
        subject = session.subject if session else command.get("shared_key")
        if session and command and command["type"] != "expire":
            overdue = any(d.expire_us <= first["time_us"] for d in session.waiting.values())
            require(not overdue, FAIL_CLOSED, "a grant or review outlasted its time")

        for header, body in records:
            self._seen[" ".join(filter(None, map(header.get, ("kind", "reason", "outcome"))))] += 1
            if step := getattr(self, f"_on_{header['kind']}", None):
                step(session, command, header, body)
        if command.get("type") == "release" and command.get("state"):
            session.state = command["state"]

        at = last["sequence"]
        for id_ in {header.get("decision_id") for header, _ in records} & self.decisions.keys():
            self._timelines[id_].append((at, self.decisions[id_].standing))
        if subject:
            self._compare(subject, self._wallets[subject], command)
            self._timelines[subject].append((at, dict(self._wallets[subject])))
        if first["kind"] == "erasure":
            self._timelines[session_id].append((at, None))
        elif session:
            self._compare(session_id, session.cells, command)
            self._compare_holds(session, records)
            moved = f"{session_id} is in `{last['state_after']}`, not `{session.state}`"
            require(last["state_after"] == session.state, FOLLOWS_OUTCOMES, moved)
            standing = (session.state, last["fingerprint_after"], bool(session.holds))
            self._timelines[session_id].append((at, (*standing, dict(session.cells))))

    def rest(self):
        waiting = [id_ for session in self._sessions.values() for id_ in session.waiting]
        require(not waiting, ONE_GRANT, f"no timer ended {waiting[:3]}")

    def _compare(self, owner, expected, command):
        promise = IN_LEDGER if command.get("type") == "set_fields" else FOLLOWS_OUTCOMES
        written = self._ledger.cells[owner]
        require(written == expected, promise, f"{owner} has {written}, not {expected}")

    def _compare_holds(self, session, records):
        for header, _ in records:
            if header.get("outcome") == "unknown" and header["action"] != rules.LOOKUP:
                held = any(id_.startswith(header["decision_id"]) for id_ in session.holds)
                require(held, ONE_GRANT, "an unknown outcome waits for no person")

    def _begin(self, command, header):
        request = (command.get("session_id"), command["request_id"])
        require(request not in self._requests, ONE_GRANT, f"{request} was decided twice")
        self._requests.add(request)
        decision = Decision(command, command.get("action", ""), header["verdict"])
        self.decisions[header["decision_id"]] = decision
        return decision

    def _judge(self, session, command):
        return rules.judge(self._ledger.settings, session, self._wallets[session.subject], command)

    def _on_decision(self, session, command, header, body):
        decision = self._begin(command, header)
        decision.judgement = self._judge(session, command)
        _require_verdict(header, decision.judgement.verdict)
        self._grant(session, decision, header, body)
        if decision.verdict == "review":
            self._wait(session, decision, header, body["review"], rules.REVIEW_US)
            grounds = grounds_of(decision, header)
            decision.approvals = Approvals(header["actor"], decision.judgement.doubts, grounds)
            decision.versions.append((command, decision.judgement))

    def _on_review(self, session, command, header, body):
        decision = session.waiting.get(header["decision_id"])
        require(decision and not decision.granted, AS_SEEN, "a review that had ended went on")
        person = USER if command.get("by_user") else header["actor"]
        if command["type"] == "resolve" and command["decision_id"] == header["decision_id"]:
            require(not decision.approved, AS_SEEN, "an approved review took another answer")
            decision.approvals.check(person, command)
        if header.get("verdict") == "deny":
            decision.verdict = "deny"
            del session.waiting[header["decision_id"]]
            return
        require(command.get("approve"), AS_SEEN, "a review outlasted its rejection")
        if "review" in body:
            self._edit(session, decision, command["params_json"], header)
            decision.approvals.edit(person, decision.judgement.doubts, grounds_of(decision, header))
        else:
            sent = rules.params_of(command.get("params_json", decision.command["params_json"]))
            same = sent == rules.params_of(decision.command["params_json"])
            require(same, AS_CHECKED, "an edit was taken for a plain approval")
            decision.approvals.approve(person)
        decision.approved = decision.approvals.complete
        self._seen["partial approval"] += not decision.approved

    def _edit(self, session, decision, params_json, header):
        self._seen["edit"] += 1
        decision.command = decision.command | {"params_json": params_json}
        del session.waiting[header["decision_id"]]
        decision.judgement = self._judge(session, decision.command)
        session.waiting[header["decision_id"]] = decision
        require(decision.judgement.verdict != "deny", FAIL_CLOSED, "a denied edit was taken")
        decision.versions.append((decision.command, decision.judgement))

    def _on_claim(self, session, command, header, body):
        decision = session.waiting.pop(header["decision_id"], None)
        require(decision and not decision.granted, ONE_GRANT, "a review was claimed twice")
        require(decision.approved, AS_SEEN, "nobody approved what was claimed")
        then, now = decision.judgement, self._judge(session, decision.command)
        wallet, payee = self._wallets[session.subject], json.loads(decision.command["params_json"])
        facts = {
            "visit.caps": session.cells["caps", payee["payee"]],
            "wallet.allowance": wallet.get(rules.ALLOWANCE, 0),
        }
        same = then.doubts.get("cap", facts) == facts and now.doubts.keys() <= then.doubts.keys()
        if now.verdict == "deny":
            _require_verdict(header, "deny")
        elif same and now.total == then.total:
            require(header["verdict"] == "allow", AS_SEEN, "an approval was void for no reason")
        else:
            require(header["verdict"] == "deny", AS_SEEN, f"{then} was approved, and {now} ran")
        decision.verdict, decision.claim = header["verdict"], command["request_id"]
        self._grant(session, decision, header, body)

    def _grant(self, session, decision, header, body):
        allowed = decision.verdict == "allow"
        require(("grant" in body) == allowed, FAIL_CLOSED, "a grant does not go with its verdict")
        if allowed:
            proposed = rules.params_of(decision.command["params_json"])
            checked = body["decision"].get("params", {})
            require(checked == proposed, AS_CHECKED, f"{proposed} was recorded as {checked}")
            decision.granted = True
            self._wait(session, decision, header, body["grant"], rules.GRANT_US)
            rules.add(self._wallets[session.subject], rules.SPENT, decision.judgement.total)
            self._reserved[session.subject].add(header["decision_id"])

    def _wait(self, session, decision, header, terms, timeout_us):
        decision.expire_us = header["time_us"] + timeout_us
        derived = terms["expire_us"] == decision.expire_us
        require(derived, DETERMINISTIC, "a deadline does not follow from its record's time")
        session.waiting[header["decision_id"]] = decision

    def _on_outcome(self, session, command, header, _body):
        id_ = header["decision_id"]
        decision = self.decisions[id_]
        require(decision.granted, FOLLOWS_OUTCOMES, "an outcome has no grant")
        require(decision.outcome in (None, "unknown"), ONE_GRANT, "a grant was settled twice")
        if command["type"] == "expire":
            require(decision.expire_us <= header["time_us"], ONE_GRANT, "a grant was ended early")
        self._seen["late report"] += decision.outcome == "unknown" and command["type"] == "report"
        decision.outcome = "unknown"
        session.waiting.pop(id_, None)
        if "result_text" in command:
            decision.outcome = "succeeded"
            rules.succeed(
                session, decision.action, decision.judgement.total, command["result_text"]
            )
        elif "error" in command or command.get("succeeded") is False:
            decision.outcome = "failed"
            if id_ in self._reserved[session.subject]:
                rules.add(self._wallets[session.subject], rules.SPENT, -decision.judgement.total)
        reported = header["outcome"] == decision.outcome
        require(reported, FOLLOWS_OUTCOMES, f"{command} was recorded as {header['outcome']}")

    def _on_event(self, session, command, header, _body):
        self._begin(command, header)
        running = any(d.granted and d.action != rules.LOOKUP for d in session.waiting.values())
        stuck = session.state != "out" and (running or session.holds)
        _require_verdict(
            header, "deny" if stuck or session.closed or session.state == "left" else "allow"
        )
        if header["verdict"] == "allow":
            session.state = "out"

    def _on_write(self, session, command, header, _body):
        self._begin(command, header)
        subject = command.get("shared_key")
        for name, value in json.loads(command["fields_json"]).items():
            rules.put(self._wallets[subject] if subject else session.cells, (name, None), value)
            if name == "spent":
                self._reserved[subject].clear()

    def _on_hold(self, session, _command, _header, body):
        session.holds.add(body["hold"]["hold_id"])

    def _on_release(self, session, command, _header, body):
        id_ = body["hold"]["hold_id"]
        settled = command["type"] == "report" and id_.startswith(command["decision_id"])
        asked = id_ in session.holds and (settled or command.get("hold_id") == id_)
        require(asked, FAIL_CLOSED, "a hold was lifted that nobody released")
        session.holds.remove(id_)

    def _on_session_closed(self, session, _command, _header, _body):
        session.closed = True

    def _on_erasure(self, session, _command, header, _body):
        over = (session.closed or session.state == "left") and not (
            session.waiting or session.holds
        )
        require(over, ONE_GRANT, "retention removed a session that was not over")
        del self._sessions[header["session_id"]]


def _require_verdict(header, expected):
    verdict = header["verdict"]
    promise = DETERMINISTIC if verdict == "deny" or expected == "allow" else FAIL_CLOSED
    what = f"record {header['sequence']} says {verdict} where the rules say {expected}"
    require(verdict == expected, promise, what)
