"""Turning an unexpected exception into an error that is safe to log and to send."""

import functools
import logging
import traceback

from statelatch_sidecar.domain.errors import CallError, Cause
from statelatch_sidecar.ledger.store import Damaged, StoreError

log = logging.getLogger("statelatch")


@functools.lru_cache(maxsize=1000)
def _log_once(message: str) -> None:
    """Log an error the first time only.

    The timer meets a damaged session several times a second.
    """
    log.error("%s", message)


def cause_of(error: OSError | StoreError) -> Cause:
    """Tell damage, which stays, from a failure of the store, which may pass."""
    return Cause.LEDGER_DAMAGED if isinstance(error, Damaged) else Cause.STORE_FAILED


def describe(error: Exception) -> str:
    """Say why a background job failed, in words that quote no content."""
    return str(error if isinstance(error, OSError | StoreError) else as_call_error(error))


def as_call_error(error: Exception) -> CallError:
    """Return the error that a caller gets for an exception, and log any fault behind it."""
    if isinstance(error, CallError):
        return error
    if isinstance(error, Damaged):
        message = f"{error}; run `statelatch verify`"
        _log_once(message)
        return CallError(Cause.LEDGER_DAMAGED, message)
    if isinstance(error, StoreError):
        log.error("the store failed: %s", error)
        message = f"the store failed ({error}), and nothing was granted; repeat the call unchanged"
        return CallError(Cause.STORE_FAILED, message)
    # The exception's own text may quote a secret, so only its type and place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("unexpected %s at:\n%s", type(error).__name__, place)
    return CallError(Cause.INTERNAL, "the sidecar met a fault, and granted nothing; see its log")
