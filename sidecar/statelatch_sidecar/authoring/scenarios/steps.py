"""Reading one step of a scenario."""

from collections.abc import Collection, Iterator, Mapping

from statelatch_sidecar.authoring.scenarios import nodes
from statelatch_sidecar.authoring.scenarios.fields import expected_field, given_fields
from statelatch_sidecar.authoring.scenarios.model import (
    OLDEST,
    REVIEWER,
    USER,
    Act,
    Answering,
    Expected,
    Given,
    Step,
    Wait,
    compact,
)
from statelatch_sidecar.domain import commands
from statelatch_sidecar.domain.decision import Outcome, Reason, Verdict
from statelatch_sidecar.domain.errors import Cause
from statelatch_sidecar.domain.session import HoldCause
from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.policy.model import ADMIN, HOST, Policy
from statelatch_sidecar.policy.problems import closest, listing, suggest
from statelatch_sidecar.policy.shapes import Shape, Validation, fields_in, messages_in
from statelatch_sidecar.policy.syntax.document import Node

_REPORT = "result error tool_error unknown stale"
_PROPOSAL = f"id confidence risk risk_assessment turn execute {_REPORT}"
# What a step can do, and the other keys that each takes.
_VERBS = {
    "propose": f"params {_PROPOSAL}",
    "output": _PROPOSAL,
    "report": _REPORT,
    "event": "data",
    "user": "",
    "approve": "by groups version comment params",
    "reject": "by groups version comment",
    "claim": _REPORT,
    "withdraw": "",
    "release": "state outcome result skip_steps comment",
    "resume": "",
    "unlabel": "comment",
    "write": "fields by merge",
    "given": "",
    "wait": "",
    "open": "subject attributes",
    "close": "",
}
_COMMON = "session at expect"
_ALL_KEYS = " ".join(dict.fromkeys(" ".join([*_VERBS, "use", *_VERBS.values(), _COMMON]).split()))
_EXPECT = """verdict reason shadow enforced rules message masked_text outcome state held approved
    labels refused fields"""

# A step's nodes by key. A key that the step lacks has an absent node.
Part = Mapping[str, Node]


def read_step(node: Node, policy: Policy) -> Step:
    members = node.mapping()
    verbs = [name for name in members if name in _VERBS]
    verb = verbs[0] if verbs else ""
    permitted = f"{verb} {_VERBS.get(verb, '')} {_COMMON}".split()
    for name, member in members.items():
        if name in verbs[1:]:
            member.key.fail(f"a step does one thing; start another for `{name}`")
        elif name not in permitted:
            hint = suggest(name, permitted if verb else [*_VERBS, "use", *permitted])
            member.key.fail(f"unknown key `{name}`; {hint}")
            if not verb:
                # The other keys may be right for the verb that was meant.
                break
    if not members:
        node.fail(f"expected a step, with one of {listing(_VERBS, 'or')}")
    absent = Node(node.document, None, node)
    part = {name: members.get(name, absent) for name in _ALL_KEYS.split()}

    expected = tuple(_expected(part["expect"], policy))
    _check_names(verb, part, policy, [e.value for e in expected if e.name == "reason"])
    return Step(
        place=nodes.place(node),
        act=_act(verb, part, policy),
        report=_report(part) if verb in ("propose", "output", "claim") else None,
        expected=expected,
        id=part["id"].text(),
        session_id=part["session"].text() or part["open"].text() or part["close"].text(),
        at_us=nodes.time_us(part["at"]),
        execute=part["execute"].flag() if part["execute"] else None,
    )


def opening(session_id: str, subject: str, attributes: Node) -> commands.Open:
    values = {name: nodes.string(value) for name, value in attributes.mapping().items()}
    return commands.Open(session_id, bytes(16), subject, values)


def _act(verb: str, part: Part, policy: Policy) -> Act | None:
    comment = nodes.string(part["comment"])
    match verb:
        case "propose" | "output":
            return commands.Propose(
                "",
                "",
                action=part["propose"].text(),
                params_json=nodes.payload(part["params"]),
                model_output=nodes.payload(part["output"]),
                turn_id=part["turn"].text(),
                confidence=part["confidence"].fraction(0) if part["confidence"] else None,
                risk={kind: value.fraction(0) for kind, value in part["risk"].mapping().items()},
                risk_assessment=nodes.string(part["risk_assessment"]),
            )
        case "report":
            if not (report := _report(part)):
                part[verb].fail("a report needs `result`, `error`, `tool_error` or `unknown`")
            return report
        case "event":
            data = nodes.payload(part["data"])
            return commands.SendEvent("", "", part[verb].text(), data_json=data)
        case "user":
            data = json_text({"text": nodes.string(part[verb])})
            return commands.SendEvent("", "", commands.USER_MESSAGE, data_json=data)
        case "approve" | "reject":
            return _answering(verb, part)
        case "claim":
            return commands.Claim(part[verb].text())
        case "withdraw":
            return commands.Withdraw(part[verb].text())
        case "release":
            outcome = part["outcome"].one_of((Outcome.SUCCEEDED, Outcome.FAILED), "outcome")
            return commands.Release(
                part[verb].one_of([OLDEST, *HoldCause], "cause of a hold"),
                comment=comment,
                state=part["state"].one_of(policy.states, "state"),
                succeeded=outcome == Outcome.SUCCEEDED if outcome else None,
                result_text=nodes.result(part["result"]),
                skip_steps=part["skip_steps"].flag(),
            )
        case "resume":
            part[verb].one_of(["agent"], "thing to resume")
            return commands.Resume("")
        case "unlabel":
            if not (labels := part[verb].some_of(policy.labels, "label")):
                part[verb].fail("name at least one label")
            return commands.RemoveLabels("", "", labels, comment=comment)
        case "write":
            entity = part[verb].one_of(policy.entities, "entity")
            if not part["fields"]:
                part[verb].fail("`fields` is missing")
            by_admin = part["by"].one_of((HOST, ADMIN), "writer") == ADMIN
            fields = nodes.payload(part["fields"]) or ""
            merge = part["merge"].flag()
            return commands.SetFields("", "", entity, fields, by_admin=by_admin, merge_maps=merge)
        case "given":
            return Given(
                {
                    name: given_fields(values, policy.entities[name].shape)
                    for name, values in part[verb].mapping().items()
                    if values.key.one_of(policy.entities, "entity")
                }
            )
        case "wait":
            return Wait(part[verb].duration_us(0))
        case "open":
            return opening("", nodes.string(part["subject"]), part["attributes"])
        case "close":
            return commands.Close("")
    return None


def _answering(verb: str, part: Part) -> Answering:
    actor = part["by"].text() or REVIEWER
    if actor == USER and part["groups"]:
        part["groups"].key.fail("the user is in no group")
    command = commands.Resolve(
        part[verb].text(),
        approve=verb == "approve",
        comment=nodes.string(part["comment"]),
        params_json=nodes.payload(part["params"]),
        version=part["version"].count(0, minimum=1),
        groups=tuple(group.text() for group in part["groups"].one_or_more()),
        by_user=actor == USER,
    )
    return Answering(command, actor)


def _report(part: Part) -> commands.Report | None:
    given = [part[name] for name in ("result", "error", "tool_error", "unknown") if part[name]]
    for other in given[1:]:
        other.key.fail("give only one of `result`, `error`, `tool_error` and `unknown`")
    if not given:
        return None
    return commands.Report(
        part["report"].text(),
        result_text=nodes.result(part["result"]),
        error=nodes.payload(part["error"]),
        unknown=nodes.payload(part["tool_error"] or part["unknown"]),
        answered=bool(part["tool_error"]),
        stale_us=0 if part["stale"].flag() else None,
    )


def _check_names(verb: str, part: Part, policy: Policy, reasons: Collection[str]) -> None:
    """Fail a name that the policy lacks, unless the step expects the reason that it would give.

    A misspelt name is denied too, so it could pass for the denial under test.
    """
    if verb == "propose" and Reason.UNKNOWN_ACTION not in reasons:
        if action := policy.actions.get(part[verb].one_of(policy.actions, "action")):
            _check_result(part["result"], action.result)
            if action.unknown_fields == "deny" and Reason.INVALID_PARAMS not in reasons:
                _check_fields(part["params"], action.params)
    elif verb == "event" and Reason.UNKNOWN_EVENT not in reasons:
        event = policy.events.get(part[verb].one_of(policy.events, "event"))
        if event and Reason.INVALID_DATA not in reasons:
            _check_fields(part["data"], event.data)
    elif verb == "write" and (entity := policy.entities.get(part[verb].text())):
        _check_fields(part["fields"], entity.shape)


def _check_fields(node: Node, shape: Shape) -> None:
    if node.is_mapping or node.is_list:
        validation = Validation("value", partial=True)
        shape.read(node.value(), "", validation)
        for finding in validation.findings:
            if finding.rule == "value.unknown":
                node.fail(finding.message)


def _check_result(node: Node, shape: Shape) -> None:
    """Fail a result's undeclared field if it looks misspelt. Real results have other fields too."""
    if node.is_mapping or node.is_list:
        validation = Validation("value", partial=True, unknown_fields="drop")
        shape.read(node.value(), "", validation)
        names = {name for message in messages_in(shape) for name in message.by_any_name}
        declared = [field.json_name for field in fields_in(shape)]
        for path in validation.removed:
            name = path.rpartition(".")[2]
            if name not in names and (match := closest(name, declared)):
                advice = f"send `{match}` instead, or write the result as a string of JSON"
                node.fail(f"`{path}` is not a field; {advice}.")


def _expected(node: Node, policy: Policy) -> Iterator[Expected]:
    part = node.fields(optional=_EXPECT)
    words: dict[str, Collection[str]] = {
        "verdict": list(Verdict),
        "reason": list(Reason),
        "shadow": [Verdict.DENY, Verdict.REVIEW, "none"],
        "enforced": list(Verdict),
        "outcome": list(Outcome),
        "state": policy.states,
        "refused": [cause.name for cause in Cause],
    }
    for name, value in part.items():
        if not value or name == "fields":
            continue
        wanted: object
        if name in words:
            wanted = value.one_of(words[name], "error" if name == "refused" else name)
        elif name == "rules":
            wanted = sorted({item.text() for item in value.items()})
        elif name == "labels":
            wanted = sorted(set(value.some_of(policy.labels, "label")))
        elif name == "masked_text":
            wanted = compact(value.text())
        else:
            wanted = value.flag() if name in ("held", "approved") else value.text()
        yield Expected(nodes.place(value), name, wanted)
    yield from filter(None, (expected_field(v, policy) for v in part["fields"].mapping().values()))
