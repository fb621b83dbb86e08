"""A call in the words of its action's `summary`, for a person to read."""

from statelatch_sidecar.domain.commands import Propose
from statelatch_sidecar.domain.decision import DecisionState, Verdict
from statelatch_sidecar.engine.facts import restored_lets
from statelatch_sidecar.engine.grants import bind_call
from statelatch_sidecar.engine.scope import Scope
from statelatch_sidecar.engine.view import SessionView
from statelatch_sidecar.policy.model import Policy


def summary_of_grant(
    session: SessionView, policy: Policy, progress: DecisionState
) -> tuple[str, ...]:
    """Summarise an unsettled grant, given the policy that issued it. Empty if that cannot be."""
    grant, decision, request = progress.grant, progress.decision, progress.request
    assert grant and isinstance(request, Propose)
    if progress.review:
        return progress.review.summary
    action = policy.actions.get(grant.action)
    if not (action and action.summary and decision.verdict is Verdict.ALLOW) or grant.shadow:
        return ()
    scope = Scope(session)
    scope.reset(policy)
    bind_call(scope, action, request, decision.confidence, decision.params)
    scope.lets = restored_lets(policy, action.kept_lets, grant.lets)
    return action.summary.pieces(scope)
