"""Pure decisions: a policy, the state, a command and the time in; a frozen result out.

The rest of the sidecar uses only the names that this module exports.
docs/contributing/architecture.md follows one proposal through the package. Its modules, by job:

    entry        dispatch, replay
    a command    workspace, view, scope, edit, marks, facts, search_values
    judging      pipeline, ruling, rules, conditions, awaiting, choices, counters, origins, seen,
                 labels, circuits, breakers
    granting     grants, reservations
    settling     outcomes, settling, steps
    people       reviews, answers, approvals, param_edits, holds
    the rest     sessions, events, direct_writes, migrations
    for readers  explanations, rule_values, summaries
"""

from statelatch_sidecar.engine.answers import refusal_of
from statelatch_sidecar.engine.choices import param_values, permitted_values
from statelatch_sidecar.engine.conditions import RULE_OBSERVER, check_rules
from statelatch_sidecar.engine.dispatch import Policies, Result, decide
from statelatch_sidecar.engine.explanations import explain, explained_under
from statelatch_sidecar.engine.grants import SETTLING_US
from statelatch_sidecar.engine.holds import reruns
from statelatch_sidecar.engine.migrations import moves_of
from statelatch_sidecar.engine.origins import vouchable
from statelatch_sidecar.engine.replay import as_if_run, carry_on
from statelatch_sidecar.engine.rule_values import RuleValue
from statelatch_sidecar.engine.scope import Reads, Scope
from statelatch_sidecar.engine.sessions import shared_keys
from statelatch_sidecar.engine.summaries import summary_of_grant
from statelatch_sidecar.engine.view import SessionView

__all__ = [
    "RULE_OBSERVER", "SETTLING_US", "Policies", "Reads", "Result", "RuleValue", "Scope",
    "SessionView", "as_if_run", "carry_on", "check_rules", "decide", "explain", "explained_under",
    "moves_of", "param_values", "permitted_values", "refusal_of", "reruns", "shared_keys",
    "summary_of_grant", "vouchable",
]  # fmt: skip
