"""On generated domains with awkward names and shapes, a draft loads and stops no usual call."""

import random

import pytest

from tests.authoring.learning.recordings import Learned, call

NOUNS = ["order", "item", "result", "session", "type", "entry", "series", "class", "seen", "list"]


class Domain:
    """An owner is found, one of their records is read or listed, and then it is changed."""

    def __init__(self, seed):
        self.random = choice = random.Random(seed)
        self.owner, self.record, self.part = choice.sample(NOUNS, 3)
        (
            self.is_camel,
            self.is_numbered,
            self.is_keyed,
            self.is_listed,
            self.is_read,
            self.echoes,
        ) = (choice.random() < 0.5 for _ in range(6))
        self.takes_many = choice.random() < 0.5

    def key(self, noun, ending="id"):
        return f"{noun}{ending.title()}" if self.is_camel else f"{noun}_{ending}"

    def made(self, noun, status, **more):
        number = self.random.randrange(10**6, 10**7)
        own = number if self.is_numbered else f"X-{number}"
        return {self.key(noun): own, "status": status, **more}

    def collection(self, noun, members):
        if self.is_keyed and not self.is_numbered:
            return {each[self.key(noun)]: each for each in members}
        return members

    def conversation(self):
        parts = [self.made(self.part, status) for status in ("active", "archived")]
        owner = self.made(self.owner, "active")
        owner_id = {self.key(self.owner): owner[self.key(self.owner)]}
        inside = {f"{self.part}s": self.collection(self.part, parts), **owner_id}
        records = [self.made(self.record, status, **inside) for status in ("open", "closed")]
        ids = [{self.key(self.record): each[self.key(self.record)]} for each in records]
        if self.is_listed:
            owner[f"{self.record}s"] = self.collection(self.record, records)
        steps = [call(f"find_{self.owner}", owner, email=f"{self.random.random()}")]
        if self.is_read or not self.is_listed:
            pairs = zip(records, ids, strict=True)
            steps += [call(f"get_{self.record}", record, **own) for record, own in pairs]
        part_id = parts[0][self.key(self.part)]
        part = {self.key(self.part, "ids"): [part_id]}
        part = part if self.takes_many else {self.key(self.part): part_id}
        changed = records[0] | {"status": "closed"} if self.echoes else "Done."
        return [*steps, call(f"close_{self.record}", changed, **ids[0], **part, **owner_id)]


@pytest.mark.parametrize("seed", range(10))
def test_a_draft_loads_and_allows_the_next_conversation(seed):
    domain = Domain(seed)
    learned = Learned(domain.conversation() for _ in range(22))
    judged = learned.judged(*domain.conversation())
    assert learned.rules
    assert {(each.decision.verdict, each.holds) for each in judged} == {("allow", ())}
    assert learned.stops(domain.conversation()[-1])
