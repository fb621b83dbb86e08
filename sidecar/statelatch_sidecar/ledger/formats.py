"""The versions of the ledger's format. Both stores count them alike."""

from collections.abc import Sequence

from statelatch_sidecar.domain.errors import StartError


def steps_from(version: int, steps: Sequence[str], name: str) -> Sequence[str]:
    """Step N makes format N of format N - 1, and an empty database has format 0."""
    if not 0 <= version <= len(steps):
        problem = f"has ledger format {version}, and this release knows up to {len(steps)}"
        raise StartError(f"{name} {problem}; use the release that wrote it")
    return steps[version:]


def require_current(version: int, steps: Sequence[str], name: str) -> None:
    """For a reader, which may change nothing."""
    if steps_from(version, steps, name):
        advice = "`statelatch serve` brings it up to date, so start that on it or on a copy"
        raise StartError(f"{name} has the earlier ledger format {version}; {advice}")
