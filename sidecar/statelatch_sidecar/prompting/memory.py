"""What the sidecar remembers between a prompt and the proposal that follows.

It is bounded and not stored. Losing it costs a call to the model, and never changes a verdict.
"""

import hashlib
import re
from collections import OrderedDict
from typing import NamedTuple, TypeVar

from statelatch_sidecar.domain.decision import Decision, Verdict
from statelatch_sidecar.domain.limits import KIB
from statelatch_sidecar.domain.values import Json, canonical, json_text
from statelatch_sidecar.engine import SessionView
from statelatch_sidecar.prompting.routes import Routed

ENTRIES = 10_000
_LONGEST_TEXT = 2 * KIB

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class _Asked(NamedTuple):
    """What a session was last prompted with."""

    prompt_version: str
    # Under which to remember the model's answer. None when no message is waiting for one.
    question: bytes | None = None
    message: str = ""


class Memory:
    """By session the last prompt's version, and by message the proposal that answered it."""

    def __init__(self) -> None:
        self._asked: OrderedDict[str, _Asked] = OrderedDict()
        self._answers: OrderedDict[bytes, tuple[Routed, int]] = OrderedDict()

    def prompted(self, session: SessionView, version: str, message: str | None = None) -> None:
        """Note a prompt. Without a message, it asks again about the last prompt's message."""
        session_id = session.identity.session_id
        asked = self._asked.get(session_id, _Asked(""))._replace(prompt_version=version)
        if message is not None:
            asked = _Asked(version, _question(session, message), message[:_LONGEST_TEXT])
        _keep(self._asked, session_id, asked)

    def routed(self, session: SessionView) -> None:
        """Note that a route has answered, so the next proposal follows no prompt."""
        self._asked.pop(session.identity.session_id, None)

    def interrupted(self, session_id: str) -> None:
        """Forget the waiting message: the user has said more, which a proposal may answer too."""
        if asked := self._asked.get(session_id):
            self._asked[session_id] = _Asked(asked.prompt_version)

    def prompt_version(self, session_id: str) -> str:
        asked = self._asked.get(session_id)
        return asked.prompt_version if asked else ""

    def decided(self, session: SessionView, decision: Decision) -> None:
        """Cache the first proposal that passes after a message, if it rests on that alone."""
        session_id = session.identity.session_id
        asked = self._asked.get(session_id)
        if asked is None or asked.question is None or decision.verdict is Verdict.DENY:
            return
        self._asked[session_id] = _Asked(asked.prompt_version)
        params_json = json_text(decision.params)
        passed = decision.verdict is Verdict.ALLOW and not decision.shadow and not decision.secrets
        if (
            passed
            and decision.action in session.policy.prompting.cached_actions
            and len(params_json) <= _LONGEST_TEXT
            and _is_said(decision.params, asked.message.casefold())
        ):
            answer = Routed("", decision.action, params_json)
            _keep(self._answers, asked.question, (answer, session.now_us))

    def earlier(self, session: SessionView, message: str) -> Routed | None:
        """Return the cached proposal for a message, if it is fresh and its action is allowed."""
        routed, time_us = self._answers.get(_question(session, message), (None, 0))
        fresh = 0 <= session.now_us - time_us < session.policy.prompting.cache_window_us
        return routed if routed and fresh and routed.action in session.allowed_actions else None


def _question(session: SessionView, message: str) -> bytes:
    # Sessions without a subject have nothing in common.
    owner = session.identity.subject or [session.identity.session_id]
    return hashlib.sha256(
        canonical([owner, session.status.state, session.policy.version, message])
    ).digest()


def _is_said(value: Json, message: str) -> bool:
    """Whether every part of a value is in the message, so that none came from earlier turns."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return all(_is_said(member, message) for member in members)
    return bool(re.search(rf"(?<!\w){re.escape(str(value).casefold())}(?!\w)", message, re.ASCII))


def _keep(table: OrderedDict[_Key, _Value], key: _Key, value: _Value) -> None:
    table[key] = value
    table.move_to_end(key)
    if len(table) > ENTRIES:
        table.popitem(last=False)
