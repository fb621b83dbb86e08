"""Answering a user's message without the model. What comes of it is a proposal, never a verdict."""

from contextlib import suppress
from typing import NamedTuple

from statelatch_sidecar.domain.values import json_text
from statelatch_sidecar.engine import Scope, SessionView
from statelatch_sidecar.policy.cel import EvaluationError
from statelatch_sidecar.policy.model import Route
from statelatch_sidecar.policy.shapes import MessageShape, ShapeError
from statelatch_sidecar.prompting.prompts import as_json


class Routed(NamedTuple):
    """A call or a reply that answers a message without the model."""

    # The route's name. Empty for a proposal from the cache.
    route: str
    action: str = ""
    params_json: str = ""
    reply: str | None = None


def first_route(session: SessionView, message: str) -> Routed | None:
    """Return the answer of the first route that matches. One that has an error does not match."""
    for route in session.policy.prompting.routes:
        if route.reply or route.action in session.allowed_actions:
            with suppress(EvaluationError, ShapeError):
                if routed := _follow(route, session, message):
                    return routed
    return None


def _follow(route: Route, session: SessionView, message: str) -> Routed | None:
    match = route.pattern.search(message) if route.pattern else None
    if route.pattern and match is None:
        return None
    captures = {name: text or "" for name, text in match.groupdict().items()} if match else {}
    scope = Scope(session, message=message, match=captures)
    if route.when and not route.when.holds(scope):
        return None
    if route.reply:
        return Routed(route.name, reply=route.reply.render(scope))

    shape = session.policy.actions[route.action].params
    values = {name: expression.evaluate(scope) for name, expression in route.params.items()}
    if isinstance(shape, MessageShape):
        params = {
            name: shape.by_json_name[name].shape.json(value) for name, value in values.items()
        }
    else:
        params = as_json(values)
    return Routed(route.name, route.action, json_text(params))
