"""What the shared suite asks of a framework's driver."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass

from statelatch import AsyncClient

HELD = "A person has to look at this conversation before I can go on."


@dataclass
class Ran:
    """How a run ended: with the model's last words, or at a review."""

    text: str | None
    # Every tool result of the conversation, in order.
    results: list[str]
    review: str | None

    def __post_init__(self):
        self.results = [_respaced(each) for each in self.results]


def _respaced(result):
    """Frameworks space JSON differently, so a first line that is JSON gets Python's spacing."""
    first, newline, rest = result.partition("\n")
    try:
        return json.dumps(json.loads(first)) + newline + rest
    except ValueError:
        return result


class Host(ABC):
    """An agent with one conversation, whose tools are plain functions and whose model is a script.

    Each of a run's `steps` is a reply of the model: words, or a list of `(name, args)`.
    """

    # A resume that finds no answer stops again. Otherwise the review is withdrawn.
    interrupts_again = True
    # The calls after a reviewed one run at the resume. Otherwise the model must make them again.
    runs_later_calls = True
    # A tool's exception ends the run. Otherwise it becomes the call's result.
    raises_tool_errors = False
    # An integer that reaches a tool whole. A double cannot hold this one.
    large_integer = 2**62 + 1

    def __init__(self, kind, runner, address, session_id, functions, ask_user=None, **options):
        self.kind, self.runner, self.session_id = kind, runner, session_id
        self.functions, self.options = functions, options
        # For each request to the model: its system message, and its tools by name.
        self.asked = []
        self.connect(address, ask_user)

    def connect(self, address, ask_user):
        self.client = AsyncClient(address, ask_user=ask_user)

    def set_timeout(self, seconds):
        """So that only a call that must run out has a short timeout."""
        self.client._transport._timeout_s = seconds

    def close(self):
        if closing := self.client.close():
            self.runner.run(closing)

    @property
    @abstractmethod
    def seen(self):
        """The text of each message in the latest request to the model."""

    @abstractmethod
    def own_schema(self, function):
        """Return the schema that the framework alone would show a model."""

    @abstractmethod
    def say(self, text, *steps):
        """Run the agent on a message of the user's, and return a `Ran`."""

    @abstractmethod
    def resume(self, *steps):
        """Resume the interrupted run as after a restart, with the framework's own approval."""
