"""Made-up recordings, and what is learned from them."""

import json
import re
from functools import cached_property

from statelatch_sidecar.authoring.learning.draft import learn
from statelatch_sidecar.authoring.learning.policy_text import PolicyWriter
from statelatch_sidecar.authoring.learning.project import learned_project
from statelatch_sidecar.authoring.learning.scenarios import ScenarioWriter
from statelatch_sidecar.authoring.learning.stops import START, causes
from statelatch_sidecar.authoring.replay import Replay
from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.formats.tool_lists import read_tool_list
from statelatch_sidecar.formats.transcripts import Conversation, RecordedCall, UserMessage
from statelatch_sidecar.policy.loader import load_stored_policy


def call(action, result="ok", **params):
    text = result if isinstance(result, str) else json.dumps(result)
    return RecordedCall(action, json.dumps(params), 0, text)


def conversation(*steps):
    steps = (UserMessage(step) if isinstance(step, str) else step for step in steps)
    return Conversation("chat", tuple(steps))


class Learned:
    """The draft from conversations, each given as a list of steps."""

    def __init__(self, conversations, tools=None):
        numbered = {
            number: each if isinstance(each, Conversation) else conversation(*each)
            for number, each in enumerate(conversations, 1)
        }
        listed = read_tool_list(json.dumps(tools).encode()).tools if tools else []
        self.draft = learn(numbered, listed)
        self.rules = {rule.name: list(rule.uses) for rule in self.draft.rules}

    @cached_property
    def project(self):
        return learned_project("learned", self.draft)

    @property
    def text(self):
        return self.project.files["policy.yaml"]

    @cached_property
    def enforced(self):
        return self.edited(self.text)

    def edited(self, text):
        text = text.replace("\nmode: shadow\n", "\n")
        return load_stored_policy(
            PolicyText(text, {"tools.proto": self.project.files["tools.proto"]})
        )

    def with_suggestions(self):
        return self.edited(re.sub(r"(?m)^( *)#\? ", r"\1", self.text))

    def judged(self, *steps, policy=None):
        return list(Replay(policy or self.enforced, conversation(*steps), START, {}))

    def stops(self, *steps, policy=None):
        """Why the enforced policy stops the last call."""
        return causes(self.judged(*steps, policy=policy)[-1])

    @property
    def written(self):
        files = self.project.files
        return "\n".join(files[name] for name in files if name != "policy.schema.json")

    def has_every_scenario(self):
        scenarios = ScenarioWriter(self.draft, PolicyWriter(self.draft).types).scenarios()
        made = [scenario["name"] for scenario in scenarios]
        return all(name in self.project.files["policy.test.yaml"] for name in made)
