"""Labels: marks on a session for what its model has been shown."""

from statelatch_sidecar.domain.commands import RemoveLabels
from statelatch_sidecar.domain.decision import Verdict
from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Action
from statelatch_sidecar.policy.problems import listing, suggest


def labels_after(work: Workspace, action: Action) -> dict[str, str]:
    """A session's labels once an action is granted. A condition that fails counts as true."""
    labels = dict(work.session.status.labels)
    for label, condition in action.labels.items():
        try:
            applies = condition is None or condition.holds(work)
        except EvaluationError:
            applies = True
        labels[label] = labels.get(label) or (action.name if applies else "")
    return labels


def remove_labels(work: Workspace, command: RemoveLabels) -> None:
    status, actions = work.session.status, work.policy.actions
    for label in command.labels:
        if label not in work.policy.labels:
            message = f"there is no label `{label}`; {suggest(label, work.policy.labels)}"
            raise CallError(Cause.INVALID_REQUEST, message)
        for pending in status.pending:
            if (
                not pending.review
                and pending.action in actions
                and label in actions[pending.action].labels
            ):
                message = f"`{pending.action}` is still running, and its answer brings `{label}`"
                raise CallError(Cause.CHANGE_REFUSED, f"{message}; wait for its outcome")
    work.update(labels=status.labels | dict.fromkeys(command.labels, ""))
    message = f"Removed {listing(command.labels)}. {command.comment}".strip()
    work.record(
        Kind.WRITE,
        command.decision_id,
        decision=work.decision(Verdict.ALLOW, None, message=message),
    )
