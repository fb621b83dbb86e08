"""The versions that a ledger names: its format, and the revision of the engine that wrote it."""

from collections.abc import Sequence

from statelatch_sidecar.domain.errors import StartError
from statelatch_sidecar.domain.record import ENGINE_REVISION


def steps_from(version: int, steps: Sequence[str], name: str) -> Sequence[str]:
    """Return the steps that bring a format up to date, or raise `StartError` for a later format.

    Step N makes format N of format N - 1, and an empty database has format 0.
    """
    if not 0 <= version <= len(steps):
        problem = f"has ledger format {version}, and this release knows up to {len(steps)}"
        raise StartError(f"{name} {problem}; use the release that wrote it")
    return steps[version:]


def require_readable(version: int, steps: Sequence[str], name: str) -> None:
    """Raise `StartError` unless there is a ledger of this format or an earlier one."""
    if not version:
        raise StartError(f"{name} holds no ledger")
    steps_from(version, steps, name)


def require_writable(revision: int, name: str) -> None:
    """Raise `StartError` if a later engine has written the ledger: revisions never go down."""
    if revision > ENGINE_REVISION:
        problem = f"has engine revision {revision}, and this release has {ENGINE_REVISION}"
        raise StartError(f"{name} {problem}; use the release that wrote it")
