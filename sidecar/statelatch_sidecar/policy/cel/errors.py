"""How an expression fails."""


class EvaluationError(Exception):
    """An expression has no value. The text says why, and quotes no value."""


class ArgumentError(EvaluationError, ValueError):
    """A pattern, a time zone or an address is not valid. The loader finds this in literals."""
