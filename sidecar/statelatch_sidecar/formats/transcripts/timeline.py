"""The steps of a conversation as its messages are read, and the pairing of results with calls."""

import re
from collections import defaultdict, deque
from dataclasses import replace
from itertools import product
from typing import Any

from statelatch_sidecar.formats.strict_json import safe_text
from statelatch_sidecar.formats.transcripts.conversation import RecordedCall, Step, UserMessage
from statelatch_sidecar.formats.transcripts.json_entries import as_written
from statelatch_sidecar.formats.transcripts.parts import Call, Result, result_text

# A backslash left before the new escape would cancel it, so escaped backslashes are matched whole.
_UNSAFE_IN_JSON = re.compile(r"\\\\|\\?([\0\ud800-\udfff])")
# The tags of the guidance that an adapter adds to the end of a user's message or a tool's result.
_NOTE_START, _NOTE_END = "<statelatch>\n", "\n</statelatch>"


class Timeline:
    """The steps of a conversation so far, and the calls among them that wait for a result."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        # The model's words that no call followed, by the number of steps before them.
        self.replies: dict[int, str] = {}
        self.call_ids: set[str] = set()
        self.built_in_calls = 0
        # The time of the message that is being read, or else of the last that had one.
        self.time_us: int | None = None
        self._in_turn = False
        self._turn = self._latest_calling_turn = -1
        # Positions of calls by turn, id and name, where None stands for any id or name.
        self._waiting: dict[tuple[int, str | None, str | None], deque[int]] = defaultdict(deque)
        self._turns_by_id: dict[str, list[int]] = defaultdict(list)

    @property
    def is_empty(self) -> bool:
        return not (self.steps or self.replies or self.built_in_calls)

    def start_turn(self) -> None:
        self._turn += 1
        self._in_turn = True

    def continue_turn(self) -> None:
        """Start a turn, unless nothing has answered the model's last message."""
        if not self._in_turn:
            self.start_turn()

    def add_user_message(self, text: str) -> None:
        self._in_turn = False
        self.steps.append(UserMessage(_without_note(safe_text(text)), self.time_us))

    def add_reply(self, text: str) -> None:
        if text := text.strip():
            self.replies[len(self.steps)] = text

    def add_call(self, call: Call) -> None:
        call_id, position = _id(call.id), len(self.steps)
        if call.may_be_copy and call_id in self.call_ids:
            return
        # Responses writes one turn as a run of items, with no message to start it.
        self.continue_turn()
        self._latest_calling_turn = self._turn
        self.replies.pop(position, None)
        self.steps.append(recorded_call(call, self._turn, self.time_us))
        for key in product([self._turn], (call_id, None), (call.name, None)):
            self._waiting[key].append(position)
        if call_id:
            self.call_ids.add(call_id)
            self._turns_by_id[call_id].append(self._turn)

    def add_result(self, result: Result) -> bool:
        """Give the result to its call. False if no call waits for it."""
        self._in_turn &= not result.ends_turn
        found = self._answered_by(_id(result.id), _id(result.name))
        if found:
            position, call = found
            text = _without_note(safe_text(result_text(result.content)))
            self.steps[position] = replace(call, result=text, failed=result.failed)
        return found is not None

    def _answered_by(self, call_id: str, name: str) -> tuple[int, RecordedCall] | None:
        """Ids repeat: of the calls that fit, the latest turn's come first, and then in order."""
        turns = self._turns_by_id.get(call_id, [])
        while turns:
            if found := self._first_waiting(turns[-1], call_id, name):
                return found
            turns.pop()
        return self._first_waiting(self._latest_calling_turn, "" if call_id else None, name)

    def _first_waiting(
        self, turn: int, call_id: str | None, name: str
    ) -> tuple[int, RecordedCall] | None:
        # Only an id can show that a result belongs to a call of another name.
        for key in (name, None) if call_id or not name else (name,):
            while positions := self._waiting.get((turn, call_id, key)):
                call = self.steps[position := positions.popleft()]
                if isinstance(call, RecordedCall) and call.result is None:
                    return position, call
        return None


def recorded_call(call: Call, turn: int, time_us: int | None) -> RecordedCall:
    """The step for a call that has no result yet."""
    arguments = {} if call.arguments is None else call.arguments
    return RecordedCall(
        safe_text(call.name),
        _escape_unsafe(arguments if isinstance(arguments, str) else as_written(arguments)),
        turn,
        namespace=safe_text(call.namespace),
        time_us=time_us,
        id=_id(call.id),
    )


def _without_note(text: str) -> str:
    """The text without an adapter's note, whose facts are neither the user's words nor a result."""
    before, start, _ = text.rpartition(_NOTE_START)
    return before.rstrip("\n") if start and text.endswith(_NOTE_END) else text


def _id(value: Any) -> str:
    return safe_text(str(value or ""))


def _escape_unsafe(params_json: str) -> str:
    """The JSON with each NUL and lone surrogate as an escape, which the engine still refuses."""
    return _UNSAFE_IN_JSON.sub(
        lambda found: f"\\u{ord(found[1]):04x}" if found[1] else found[0], params_json
    )
