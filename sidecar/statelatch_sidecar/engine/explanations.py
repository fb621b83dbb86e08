"""Explaining a record: the values in each rule that it did not meet."""

from statelatch_sidecar.domain.commands import Propose, Report
from statelatch_sidecar.domain.decision import DecisionState
from statelatch_sidecar.domain.record import Kind, Record
from statelatch_sidecar.domain.state import State
from statelatch_sidecar.domain.values import ALL_SECRET, json_text
from statelatch_sidecar.engine.facts import restored_lets
from statelatch_sidecar.engine.grants import bind_call
from statelatch_sidecar.engine.rule_values import IsLost, RuleValue, RuleValues
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.policy.inputs import read_result
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.tool_calls import fitted


def explained_under(record: Record, progress: DecisionState) -> str:
    """Return the version of the policy whose rules a record failed, or "" if it failed none.

    `progress` is the state of the record's decision just after the record.
    """
    header, body = record.header, record.body
    if not isinstance(progress.request, Propose):
        return ""
    if body.settlement and body.settlement.findings and progress.grant:
        return progress.grant.policy_version
    # The record that ends a review only repeats the review's findings.
    is_judged = header.kind in (Kind.DECISION, Kind.CLAIM) or body.review is not None
    return header.policy_version if is_judged and body.decision and body.decision.findings else ""


def explain(
    policy: Policy,
    before: State,
    record: Record,
    progress: DecisionState,
    is_lost: IsLost,
    *,
    reveal: bool,
) -> dict[str, list[RuleValue]]:
    """Return the values in each rule that a record failed, given the state just before it."""
    body, decision, request = record.body, progress.decision, progress.request
    session, action = before.session(record.header.session_id), policy.actions.get(decision.action)
    found = body.settlement or body.decision
    if not (session and action and found and isinstance(request, Propose)):
        return {}
    work = Workspace(policy, before, session, record.header.time_us)
    if body.identity:
        work.attach_shared(body.identity)
    params = None if decision.params is None else fitted(action, decision.params)
    bind_call(work, action, request, decision.confidence, params)
    work.retry_of = (action.name, decision.params) if action.lookup or body.settlement else None
    work.secret_inputs = {"params"} if decision.secrets == ALL_SECRET else set()
    values = RuleValues(work, is_lost, reveal=reveal)
    failed = dict.fromkeys(finding.rule for finding in found.findings)
    if body.settlement:
        _bind_outcome(work, action, record, progress)
        rules = {r.name: values.of_rule(r) for r in action.postconditions if r.name in failed}
    else:
        rules = {
            r.name: values.of_rule(r) for r in action.needs + action.guards if r.name in failed
        }
        rules |= {
            c.rule.name: values.of_counter(c) for c in action.counters if c.rule.name in failed
        }
        choices = {f"choices.{choice.param}": choice for choice in action.choices}
        rules |= {name: values.of_choice(c) for name, c in choices.items() if name in failed}
    return {name: rules[name] for name in failed if name in rules}


def _bind_outcome(work: Workspace, action: Action, record: Record, progress: DecisionState) -> None:
    """Give the scope what a postcondition sees: the result, the fixed lets, one more success."""
    report, status, settlement = record.body.command, record.body.status, record.body.settlement
    assert progress.grant and status and settlement
    work.update(successes=work.session.status.successes | status.successes)
    work.kept_lets = restored_lets(work.policy, action.kept_lets, progress.grant.lets)
    work.forget_lets()
    if action.has_secrets or record.body.withhold:
        # A tool that was given a secret may repeat it anywhere in its result.
        work.secret_inputs = {*work.secret_inputs, "result_text"}
        if action.withheld_inputs or {*settlement.secrets} - {*action.result.secrets}:
            work.secret_inputs |= {"result"}
    if isinstance(report, Report):
        result, findings = read_result(work.policy, action, report)
        if not findings:
            text = json_text(result) if report.packed else safe_text(report.result_text or "")
            work.inputs |= {"result_text": text, "stale": report.stale_us is not None}
            work.inputs["result"] = action.result.decode(result)
