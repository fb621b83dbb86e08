"""Functions on the paths of files. They read only the text, so they know no symbolic link."""

import posixpath

from statelatch_sidecar.policy.cel.errors import EvaluationError
from statelatch_sidecar.policy.cel.values import Overloads


def _clean(path: str) -> str:
    if "\\" in path or "\0" in path:
        raise EvaluationError("the path holds a backslash or a NUL, on which systems disagree")
    # `normpath` keeps two slashes at the start.
    return posixpath.normpath(path).replace("//", "/")


def _is_within(path: str, folder: str) -> bool:
    if not folder:
        raise EvaluationError('the folder is empty; write "." for the working directory')
    inner, outer = _segments(path), _segments(folder)
    return inner[: len(outer)] == outer and ".." not in inner[len(outer) :]


def _segments(path: str) -> list[str]:
    """Where a path starts, then its steps. A tool may start at `~` or at a drive such as `C:`."""
    start, _, rest = path.partition("/")
    if path.startswith("/"):
        start, rest = "/", path
    elif start.startswith("~") or start[1:2] == ":":
        start, rest = _clean(start), f"./{rest}"
    else:
        start, rest = ".", path
    return [start, *(step for step in _clean(rest).split("/") if step not in ("", "."))]


OVERLOADS: Overloads = [
    ("path.clean", [str], _clean),
    ("path.isWithin", [str, str], _is_within),
]
