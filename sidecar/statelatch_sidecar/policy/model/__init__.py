"""A policy that has been checked. Nothing in it can name something that does not exist."""

from statelatch_sidecar.policy.model.actions import (
    DEFAULT_TIMEOUT_US,
    RISK_ASSESSMENT,
    Action,
    Event,
    Plan,
)
from statelatch_sidecar.policy.model.backends import CHECK_FIELDS, Backend, Binding, Endpoint
from statelatch_sidecar.policy.model.entities import (
    ADMIN,
    HOST,
    ONCE,
    WRITER_WORDS,
    EntityType,
    FieldName,
    overlap,
)
from statelatch_sidecar.policy.model.policy import Limits, Policy, Property, StateType
from statelatch_sidecar.policy.model.prompting import Intent, Prompting, Route
from statelatch_sidecar.policy.model.rules import CHOSEN, ENFORCED, Choice, Counter, Mode, Rule
from statelatch_sidecar.policy.model.steps import Loop, Step, Target, Write

__all__ = [
    "ADMIN", "CHECK_FIELDS", "CHOSEN", "DEFAULT_TIMEOUT_US", "ENFORCED", "HOST", "ONCE",
    "RISK_ASSESSMENT", "WRITER_WORDS", "Action", "Backend", "Binding", "Choice", "Counter",
    "Endpoint", "EntityType", "Event", "FieldName", "Intent", "Limits", "Loop", "Mode", "Plan",
    "Policy", "Prompting", "Property", "Route", "Rule", "StateType", "Step", "Target", "Write",
    "overlap",
]  # fmt: skip
