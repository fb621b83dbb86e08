"""What a call can raise, and the one exception that a tool raises on purpose."""

from collections.abc import Iterable, Mapping
from typing import Any

import grpc


class NoEffect(Exception):
    """A tool raises this when it failed and certainly changed nothing.

    Its text goes to the ledger and to the model. A timeout is never `NoEffect`.
    """


class SidecarError(Exception):
    """A call failed, and gave no right to run anything. A denial is not an error.

    `reason` is an `ErrorReason` without its prefix, such as `SESSION_NOT_FOUND`. It is
    `UNREACHABLE` when no answer came, and empty when gRPC itself refused the call.
    """

    def __init__(self, message: str, code: grpc.StatusCode, reason: str) -> None:
        super().__init__(message, code, reason)
        self.code, self.reason = code, reason

    def __str__(self) -> str:
        return str(self.args[0])


class FieldConflict(SidecarError):
    """Nothing was written, because `field` has changed since it was read, to `version`."""

    def __init__(self, message: str, field: str, version: int) -> None:
        super().__init__(message, grpc.StatusCode.ABORTED, "FIELD_CONFLICT")
        # Copying and pickling call the class with these.
        self.args = (message, field, version)
        self.field, self.version = field, version


class ReportError(Exception):
    """The tool ran, but its outcome may not have reached the sidecar. Do not run it again.

    `value` is what the tool returned, or the `NoEffect` that it raised. A later report on
    `decision_id` settles the grant.
    """

    def __init__(self, message: str, decision_id: str, value: Any) -> None:
        super().__init__(message, decision_id, value)
        self.decision_id, self.value = decision_id, value

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        # Frameworks show a model an exception's `repr`, and nothing has masked `value`.
        return f"{type(self).__name__}({self.args[0]!r})"


class ChainBroken(Exception):
    """The audit stream failed a check: a record was altered or dropped, or history has forked."""


def invalid_params(action: str, problems: Iterable[Mapping[str, Any]]) -> NoEffect:
    """Return the failure of a grant in whose params Pydantic has found these problems."""
    fields = (".".join(map(str, problem["loc"])) or "the params" for problem in problems)
    return tool_refusal(action, f"refuses {', '.join(fields)}")


def tool_refusal(action: str, problem: str) -> NoEffect:
    """Return the failure of a grant that its tool cannot take, as in "refuses `cents`"."""
    return NoEffect(f"`{action}` did not run: its tool {problem}.")


def missing_extra(module: str, extra: str, error: ModuleNotFoundError) -> ModuleNotFoundError:
    """Return the error for an adapter whose framework is not installed."""
    advice = f"install `statelatch-client[{extra}]`, or `statelatch[{extra}]` with the sidecar"
    return ModuleNotFoundError(f"{module} needs `{error.name}`; {advice}", name=error.name)
