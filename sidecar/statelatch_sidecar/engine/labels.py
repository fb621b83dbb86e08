"""Labels: marks on a session for what its model has been shown."""

from statelatch_sidecar.domain.commands import RemoveLabels
from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Status
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action, Policy
from statelatch_sidecar.policy.problems import listing, suggest


def labels_after(work: Workspace, action: Action) -> dict[str, str]:
    """A session's labels once an action is granted. A condition's error counts as true."""
    labels = dict(work.session.status.labels)
    for label, condition in action.labels.items():
        try:
            applies = condition is None or condition.holds(work)
        except EvaluationError:
            applies = True
        if applies:
            labels.setdefault(label, action.name)
    return labels


def missed_labels(policy: Policy, status: Status) -> dict[str, str]:
    """The labels that a policy gives actions which ran without them, or on another condition."""
    # A session from format 1 knows only of its successes and its open grants.
    ran = (*status.successes, *(grant.action for grant in status.grants))
    missed = {}
    for old_name in sorted({*ran, *status.granted}):
        terms = status.granted.get(old_name, {})
        name = policy.action_moves.get(old_name, old_name)
        for label, condition in policy.label_digests.get(name, {}).items():
            if terms.get(label) != condition and label not in status.labels:
                missed[label] = name
    return missed


def remove_labels(work: Workspace, command: RemoveLabels) -> None:
    status, actions = work.session.status, work.policy.actions
    for label in command.labels:
        if label not in work.policy.labels:
            message = f"there is no label `{label}`; {suggest(label, work.policy.labels)}"
            raise CallError(Cause.INVALID_REQUEST, message)
        for grant in status.grants:
            action = actions.get(grant.action)
            if action and label in action.labels:
                message = f"`{grant.action}` is still running, and its answer brings `{label}`"
                raise CallError(Cause.CHANGE_REFUSED, f"{message}; wait for its outcome")
    work.update(labels={k: by for k, by in status.labels.items() if k not in command.labels})
    message = f"Removed {listing(command.labels)}. {command.comment}".strip()
    decision = work.decision(Verdict.ALLOW, None, message=message)
    work.record(Kind.WRITE, command.decision_id, decision=decision)
