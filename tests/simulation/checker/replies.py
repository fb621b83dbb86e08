"""Each reply must be true of the committed ledger at some moment while its call was under way."""

import json

from tests.simulation.checker import rules
from tests.simulation.checker.ledger import name_of
from tests.simulation.checker.promises import (
    AS_CHECKED,
    AS_SEEN,
    DETERMINISTIC,
    DURABLE,
    IN_LEDGER,
    NO_GAPS,
    ONE_GRANT,
    require,
)

_ALWAYS_RECORDED = ("open_session", "close_session", "propose", "send_event", "set_fields")
_ALWAYS_RECORDED += ("correct_entity", "release_hold")
# In simulated time, where a commit takes about 4 ms and a subscriber stalls for seconds.
_SLOWEST_DECISION_S = 0.5


class Replies:
    def __init__(self, ledger, sessions, seen):
        self._ledger, self._sessions, self._seen = ledger, sessions, seen
        # The requests that have had a reply which was not marked `duplicate`.
        self._answered = set()

    def reply(self, event):
        rpc, request, response, since = (event[k] for k in ("rpc", "request", "response", "since"))
        if rpc == "propose":
            require(event["took_s"] < _SLOWEST_DECISION_S, NO_GAPS, "a decision was kept waiting")
        if event["error"]:
            self._refusal(request, event["error"], since)
            return
        # A second `unknown` is no news, so it has no record.
        if rpc in _ALWAYS_RECORDED or (rpc == "report" and "unknown" not in request):
            recorded = name_of(rpc, request) in self._ledger.recorded
            require(recorded, DURABLE, f"{rpc} {request} was answered, and has no record")
        if "review" in response and rpc != "get_user_review":
            self._answer(event)
        if "decision" in response:
            self._decision(event, response["decision"])
        if rpc == "report":
            outcomes = [s[2] for s in self._sessions.since(request["decision_id"], since) if s]
            require(_word(response["outcome"]) in outcomes, DURABLE, "an outcome has no record")
        if "session" in response:
            self._session(response["session"], since)
        if "entity" in response and "shared_key" in request:
            self._wallet(response["entity"], since)
        for review in response.get("reviews", ()):
            self._review(review)
        if rpc == "verify_ledger":
            require(response.get("intact"), DETERMINISTIC, f"{response.get('problems', ())[:2]}")
            self._seen["derived again"] += int(response.get("derived_count", 0))

    def _answer(self, event):
        """Only a person's second approval of one version is answered without a record."""
        request, answers = event["request"], event["response"]["review"]["answers"]
        is_user = event["rpc"] == "answer_user_review"
        again = request.get("approve") and any(
            answer.get("user", False) == is_user and (is_user or answer["actor"] == event["actor"])
            for answer in answers
        )
        recorded = name_of(event["rpc"], request) in self._ledger.recorded
        require(recorded or again, DURABLE, f"{request} was answered, and has no record")

    def _refusal(self, request, reason, since):
        self._seen[reason] += 1
        if reason in ("SESSION_NOT_FOUND", "DECISION_NOT_FOUND") and (
            id_ := request.get(reason.replace("NOT_FOUND", "id").lower())
        ):
            require(None in self._sessions.since(id_, since), DURABLE, f"{id_} was forgotten")

    def _decision(self, event, told):
        id_, rpc, request = told["decision_id"], event["rpc"], event["request"]
        standing = (
            _word(told["verdict"]),
            told.get("approved", False),
            _word(told.get("outcome")),
        )
        recorded = standing in self._sessions.since(id_, event["since"])
        require(recorded, DURABLE, f"{id_} was said to stand at {standing}, which no record says")
        decision = self._sessions.decisions[id_]
        if rpc in ("propose", "send_event"):
            own = decision.command["request_id"] == request["request_id"]
            require(own, ONE_GRANT, "a request got another's decision")
            if told.get("duplicate"):
                self._seen["repeat with its grant" if "grant" in told else "repeat"] += 1
            else:
                require(id_ not in self._answered, ONE_GRANT, "a repeat was not marked as one")
                self._answered.add(id_)
        if grant := told.get("grant"):
            is_open = standing[0] == "allow" and standing[2] is None
            require(is_open, ONE_GRANT, "a grant was handed out that is not open")
            own = rpc == "propose" or decision.claim == request.get("request_id")
            require(own, ONE_GRANT, "a second claim got the grant too")
            proposed = (decision.action, rules.params_of(decision.command["params_json"]))
            granted = (grant["action"], json.loads(grant["params_json"]))
            require(granted == proposed, AS_CHECKED, f"{proposed} was granted as {granted}")
            # Protobuf's JSON has integers as text, and no zero of a field that is not optional.
            packed = {"parts": "0"} | grant.get("params", {})
            same = all(packed.get(name) == str(value) for name, value in proposed[1].items())
            require(same, AS_CHECKED, f"{proposed} was packed as {packed}")

    def _session(self, told, since):
        entities = told.get("entities")
        standing = (told["state"], told["fingerprint"], "hold" in told)
        recorded = any(
            known
            and known[:3] == standing
            and (not entities or known[3] == _cells(entities["visit"]))
            for known in self._sessions.since(told["session_id"], since)
        )
        require(recorded, IN_LEDGER, f"{told['session_id']} was shown as no record has it")
        if entities:
            self._wallet(entities["wallet"], since)

    def _wallet(self, told, since):
        known = [cells or {} for cells in self._sessions.since(told["shared_key"], since)]
        require(_cells(told) in known, IN_LEDGER, f"{told} was shown, and the records say {known}")

    def _review(self, told):
        decision = self._sessions.decisions.get(told["decision_id"])
        require(decision, DURABLE, "a review was listed, and has no record")
        command, then = decision.versions[told["version"] - 1]
        read = {"total": then.total} | {n: v for d in then.doubts.values() for n, v in d.items()}
        shown = {
            f["name"]: json.loads(f["value_json"]) for f in (*told.get("facts", ()), *told["lets"])
        }
        shown["proposal.confidence"] = told["confidence"]
        require(read.items() <= shown.items(), AS_SEEN, f"{read} was shown as {shown}")
        params = json.loads(told["params_json"]) == rules.params_of(command["params_json"])
        guards = then.doubts.keys() <= {finding["rule"] for finding in told.get("findings", ())}
        require(params and guards, AS_SEEN, "a review shows other params or guards")


def _word(member):
    """`VERDICT_ALLOW` is `allow` in a record."""
    return member and member.partition("_")[2].lower()


def _cells(entity):
    fields = json.loads(entity["value_json"])
    cells = {("caps", key): cap for key, cap in fields.pop("caps", {}).items()}
    return cells | {(name, None): value for name, value in fields.items() if value}
