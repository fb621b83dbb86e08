"""Moving a session to the names that a new policy uses."""

from collections import Counter

from msgspec.structs import replace

from statelatch_sidecar.domain.record import Kind
from statelatch_sidecar.domain.session import Status
from statelatch_sidecar.engine.labels import missed_labels
from statelatch_sidecar.engine.workspace import Workspace
from statelatch_sidecar.policy.model import Policy


def moves_of(policy: Policy, status: Status) -> list[str]:
    """What a policy would change in a session, in words."""
    state = policy.state_moves.get(status.state)
    used = {*status.successes, *status.granted, *status.strikes}
    used.update(pending.action for pending in status.pending)
    moves = [f"the state `{status.state}` becomes `{state}`"] if state else []
    renames = policy.action_moves.items()
    moves += (f"the action `{old}` becomes `{new}`" for old, new in renames if old in used)
    moves += (f"it gets the label `{label}`" for label in missed_labels(policy, status))
    return moves


def migrate(work: Workspace) -> None:
    """Rename a session's state and actions. Its counts, holds, grants and reviews all stay."""
    policy, status = work.policy, work.session.status
    if not (moves := moves_of(policy, status)):
        return

    def renamed(action: str) -> str:
        return policy.action_moves.get(action, action)

    successes: Counter[str] = Counter()
    for action, count in status.successes.items():
        successes[renamed(action)] += count
    work.update(
        state=policy.state_moves.get(status.state, status.state),
        successes=dict(successes),
        labels=status.labels | missed_labels(policy, status),
        granted={name: policy.label_digests.get(name, {}) for name in map(renamed, status.granted)},
        strikes=tuple(map(renamed, status.strikes)),
        pending=tuple(
            replace(pending, action=renamed(pending.action)) for pending in status.pending
        ),
    )
    # Not `record`, which would take the renamed state for a move, and end the reviews.
    work.append(Kind.MIGRATION, "", "", {"message": f"Under the new policy, {'; '.join(moves)}."})
