"""A policy's expressions: the names in them, what they read, and their values as text.

`namespace` compiles an expression. It writes out the policy's own functions (`expansion`), has
`cel` check the types, and finds what is read and what is secret (`analysis`).
"""

from statelatch_sidecar.policy.expressions.compiled import (
    RESULT_INPUTS,
    Expression,
    Frame,
    Site,
    Variable,
    VariableKind,
    standing_for,
)

__all__ = [
    "RESULT_INPUTS", "Expression", "Frame", "Site", "Variable", "VariableKind", "standing_for",
]  # fmt: skip
