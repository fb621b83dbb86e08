"""The list of decisions, with its filters."""

from collections.abc import Collection
from datetime import UTC, datetime

from starlette.responses import Response

from statelatch.v1.audit_service_pb2 import ListDecisionsRequest
from statelatch_sidecar.audit_client import decision_lists
from statelatch_sidecar.audit_client.decision_lists import DecisionRow, decision_filter
from statelatch_sidecar.console.endpoints import AUDITOR, requires_roles
from statelatch_sidecar.console.request_context import RequestContext
from statelatch_sidecar.console.sidecar_client import RequestRefused
from statelatch_sidecar.domain.incidents import FAULTS
from statelatch_sidecar.domain.times import from_datetime
from statelatch_sidecar.policy.model import Action, Rule

_PAGE_DECISIONS = 25
_FILTERS = (
    "rule",
    "effect",
    "action",
    "verdict",
    "incident",
    "subject",
    "instance",
    "since",
    "until",
)
# The choices of the `incident` filter that stand for several.
_INCIDENT_GROUPS = {"person": ("review", "hold"), "fault": tuple(dict.fromkeys(FAULTS.values()))}


@requires_roles(AUDITOR)
async def show(context: RequestContext) -> Response:
    asked = {name: context.query(name) for name in _FILTERS}
    verdict = _choice(asked, "verdict", decision_lists.VERDICTS)
    incident = _choice(asked, "incident", [*_INCIDENT_GROUPS, *decision_lists.INCIDENTS])
    start_us, end_us = _time_us(asked, "since"), _time_us(asked, "until")
    wanted = decision_filter(
        rule=asked["rule"].strip(),
        effect=_choice(asked, "effect", decision_lists.EFFECTS),
        action=asked["action"],
        verdicts=[verdict] if verdict else [],
        incidents=_INCIDENT_GROUPS.get(incident) or ([incident] if incident else []),
        subject=asked["subject"],
        instance=asked["instance"],
        start_us=start_us,
        end_us=end_us,
    )
    token, page, refusal = context.query("page"), None, ""
    if start_us is not None and end_us is not None and start_us > end_us:
        refusal = "“From” comes after “Until”. Swap them."
    else:
        request = ListDecisionsRequest(filter=wanted, page_size=_PAGE_DECISIONS, page_token=token)
        page = await context.sidecar.call("ListDecisions", request)
    policy = await context.console.policies.in_effect(context.sidecar)
    actions = list(policy.actions.values()) if policy else []
    return context.page(
        "decisions.html",
        400 if refusal else 200,
        refusal=refusal,
        asked=asked,
        token=token,
        found=page,
        rows=list(map(DecisionRow.of, page.decisions if page else ())),
        actions={action.name: action.name for action in actions}
        | {decision_lists.NO_ACTION: "No known action"},
        rules=sorted({rule.name for action in actions for rule in _rules_of(action)}),
    )


def _rules_of(action: Action) -> list[Rule]:
    counted = (counter.rule for counter in action.counters)
    return [*action.needs, *action.guards, *counted, *action.postconditions]


def _choice(asked: dict[str, str], name: str, choices: Collection[str]) -> str:
    if asked[name] and asked[name] not in choices:
        raise RequestRefused(f"`{name}` must be one of {', '.join(choices)}")
    return asked[name]


def _time_us(asked: dict[str, str], name: str) -> int | None:
    """Read a time as a browser's field gives it, which the page labels as UTC."""
    if not asked[name]:
        return None
    try:
        time = datetime.fromisoformat(asked[name])
        return from_datetime(time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise RequestRefused(f"`{name}` must be a time in UTC, as in 2024-05-15T15:00") from None
