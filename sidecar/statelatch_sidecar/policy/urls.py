"""What the URL of an HTTP backend can carry, in its path and its query."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from statelatch_sidecar.domain.decision import Finding
from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.policy.model import Binding, Endpoint, Policy

PLACEHOLDER = re.compile(r"\{(\w+)\}")
BODILESS = ("GET", "DELETE")
# Percent-encoding cannot protect these in a path. Many servers decode before they route, and some
# decode twice. Each pattern is searched for in a whole segment, as the server would decode it.
_SEGMENT_HAZARDS = (
    (re.compile(r"[/\\;]"), "contain `/`, `\\` or `;`"),
    (re.compile(r"[\x00-\x1f\x7f]"), "contain a control character"),
    (re.compile(r"%(u[0-9a-f]{2})?[0-9a-f]{2}", re.IGNORECASE), "contain an escape such as `%2F`"),
    (re.compile(r"\A[. ]*\Z"), "be only dots or spaces"),
)
# How a path's end names a custom method, as in `/orders/A1:refund`.
_CUSTOM_METHOD = re.compile(r":[a-z][\w-]*\Z", re.ASCII | re.IGNORECASE)


def check_url(
    endpoint: Endpoint, params: Mapping[str, Json], routes: Sequence[str]
) -> tuple[Finding, ...]:
    """Return a finding for each param that the endpoint's URL cannot carry unchanged.

    `routes` are the paths that the backend is known to serve: see `known_routes`.
    """
    problems = dict(_path_problems(endpoint.path, params, routes))
    problems.update(_query_problems(query_params(endpoint, params)))
    return tuple(
        Finding("params.url", f"`{name}` is sent in a URL, so it cannot {problem}.", name)
        for name, problem in problems.items()
    )


def known_routes(policy: Policy, binding: Binding) -> list[str]:
    """Return the paths that the policy calls with the same HTTP method, at the same address."""
    return [
        other.endpoint.path
        for action in policy.actions.values()
        if (other := action.binding)
        and other.endpoint.verb == binding.endpoint.verb
        and other.backend.address_variable == binding.backend.address_variable
    ]


def query_params(endpoint: Endpoint, params: Mapping[str, Json]) -> dict[str, list[Json]]:
    """Return the params that go in the query string, each with its values."""
    return {
        name: value if isinstance(value, list) else [value]
        for name, value in params.items()
        if endpoint.verb in BODILESS and f"{{{name}}}" not in endpoint.path
    }


def url_text(value: Json) -> str:
    """Return a value as it is written in a URL, before percent-encoding."""
    return value if isinstance(value, str) else json_text(value)


def _query_problems(query: Mapping[str, list[Json]]) -> Iterator[tuple[str, str]]:
    for name, values in query.items():
        if None in values:
            yield name, "be or hold null; give a value, or leave it out"
        elif not values:
            yield name, "be an empty list; give a value, or leave it out"
        elif any(isinstance(value, dict | list) for value in values):
            yield name, "be an object, or hold an object or a list"


def _path_problems(
    path: str, params: Mapping[str, Json], routes: Sequence[str]
) -> list[tuple[str, str]]:
    names = PLACEHOLDER.findall(path)
    if unfit := [name for name in names if not _is_path_value(params.get(name))]:
        return [(name, "be absent, null, empty, a list or an object") for name in unfit]
    problems = [
        (name, problem)
        for segment in path.split("/")
        for name in PLACEHOLDER.findall(segment)
        if (problem := _segment_problem(segment, params))
    ]
    if problems or not names:
        return problems
    if path.endswith("}") and _CUSTOM_METHOD.search(url_text(params[names[-1]])):
        return [(names[-1], "end in `:` and a word, which a server may read as another method")]
    # A route that matches the template too is wider than this call's own, and no value chose it.
    filled = _filled(path, params)
    if any(_matches(route, filled) and not _matches(route, path) for route in routes):
        return [(name, "have a value that makes the path another action's") for name in names]
    return []


def _is_path_value(value: Json) -> bool:
    return isinstance(value, str | int | float) and value != ""


def _segment_problem(segment: str, params: Mapping[str, Json]) -> str | None:
    filled = _filled(segment, params)
    for hazard, problem in _SEGMENT_HAZARDS:
        if hazard.search(filled):
            return problem
    # With one more `.` in `{name}.{ext}`, servers differ on where the name ends.
    literals = PLACEHOLDER.split(segment)[::2]
    for separator in filter(None, literals[1:-1]):
        occurrences = re.compile(f"(?={re.escape(separator)})").findall
        if len(occurrences(filled)) > len(occurrences("/".join(literals))):
            return f"contain `{separator}`, which separates it from another param"
    return None


def _filled(template: str, params: Mapping[str, Json]) -> str:
    return PLACEHOLDER.sub(lambda match: url_text(params[match[1]]), template)


def _matches(route: str, path: str) -> bool:
    """Return whether a router may take the path to the route, ignoring case and a final slash."""
    patterns = PLACEHOLDER.sub("?*", route).lower().rstrip("/").split("/")
    segments = path.lower().rstrip("/").split("/")
    return len(segments) == len(patterns) and all(map(fnmatchcase, segments, patterns))
