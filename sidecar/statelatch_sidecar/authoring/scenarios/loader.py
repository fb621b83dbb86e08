"""Loading a file of scenarios, with every problem in it reported at once."""

import dataclasses
import functools
from collections.abc import Mapping

from msgspec.structs import replace

from statelatch_sidecar.authoring.scenarios import nodes
from statelatch_sidecar.authoring.scenarios.model import Scenario, Step
from statelatch_sidecar.authoring.scenarios.steps import opening, read_step
from statelatch_sidecar.domain.times import SECOND_US
from statelatch_sidecar.policy.loader import load_stored_policy
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.problems import PolicyError, SettingError
from statelatch_sidecar.policy.syntax.document import Document, Node

_START_US = 1_735_732_800 * SECOND_US  # 2025-01-01T12:00:00Z
# A file gives these to all of its scenarios, and a scenario may give its own.
_SHARED = "session subject attributes set start"


def load_scenarios(file: str, text: str, policy: Policy) -> list[Scenario]:
    """Return a file's scenarios, or raise `PolicyError` with all of its problems."""
    document = Document(file, text)
    top = document.root.fields("scenarios", f"{_SHARED} setups data")
    setups: dict[str, tuple[Step, ...]] = {}
    for name, node in top["setups"].named().items():
        setups[name] = _steps(node, policy, setups)

    scenarios: dict[str, Scenario] = {}
    for node in top["scenarios"].items():
        part = node.fields("name steps", _SHARED)
        own = {key: part[key] or top[key] for key in _SHARED.split()}
        if (name := part["name"].text()) in scenarios and name:
            part["name"].fail(f"there is already a scenario `{name}`; rename one")
        start_us = nodes.time_us(own["start"])
        subject = nodes.string(own["subject"], "user")
        scenarios[name] = Scenario(
            place=nodes.place(node),
            name=name,
            policy=_with_settings(_with_settings(policy, top["set"]), part["set"]),
            start_us=_START_US if start_us is None else start_us,
            opening=opening(own["session"].text() or "main", subject, own["attributes"]),
            steps=_steps(part["steps"], policy, setups),
        )
    if top["scenarios"] and not scenarios:
        top["scenarios"].fail("expected at least one scenario")
    if document.problems:
        raise PolicyError(document.problems)
    return list(scenarios.values())


def _steps(node: Node, policy: Policy, setups: Mapping[str, tuple[Step, ...]]) -> tuple[Step, ...]:
    """Read steps, with each `use` written out. `setups` are those above, so none can use itself."""
    steps: list[Step] = []
    items = node.items()
    if node and not items:
        node.fail("expected at least one step")
    for item in items:
        if "use" in item.mapping():
            part = item.fields("use", "session")
            used = setups.get(part["use"].one_of(setups, "set-up"), ())
            session_id, place = part["session"].text(), nodes.place(item)
            steps += (
                dataclasses.replace(step, session_id=step.session_id or session_id, used_at=place)
                for step in used
            )
        else:
            steps.append(read_step(item, policy))
    return tuple(steps)


def _with_settings(policy: Policy, node: Node) -> Policy:
    settings = tuple((name, nodes.payload(value) or "") for name, value in node.mapping().items())
    try:
        return _reloaded(policy, settings) if settings else policy
    except (SettingError, PolicyError) as error:
        node.fail(str(error).removeprefix("--"))
        return policy


@functools.lru_cache(maxsize=32)
def _reloaded(policy: Policy, settings: tuple[tuple[str, str], ...]) -> Policy:
    return load_stored_policy(replace(policy.text, settings=policy.text.settings | dict(settings)))
