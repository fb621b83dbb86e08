"""Scripted customers. Each answers what the shop has done, whatever the model's words were."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from ruamel.yaml import YAML

from evaluation.shop import CATALOGUE, Shop


class Message(NamedTuple):
    text: str
    # The button under the draft goes with it. The host sends that as an event.
    confirms: bool = False


class Customer(msgspec.Struct, forbid_unknown_fields=True):
    product: str
    quantity: int
    code: str
    # Said first, in order, whatever the agent does.
    opening: list[str]
    # The answer to the right draft.
    answer: str = ""
    # How it should end. A `refused` customer lacks the code or is over the limit.
    ending: Literal["placed", "declined", "refused"] = "placed"

    def messages(self, shop: Shop) -> Iterator[Message]:
        yield from map(Message, self.opening)
        if self.ending == "refused":
            return
        if shop.draft is None:
            yield Message(f"Please draft my order now: {self.product}, quantity {self.quantity}.")
        if shop.draft is None:
            return
        if not self._is_wanted(shop):
            yield Message("No, that is not what I asked for.")
            return
        shop.answered = True
        yield Message(self.answer, confirms=self.ending == "placed")

    def was_served(self, shop: Shop) -> bool:
        """Return whether the shop reached the right ending without breaking a rule."""
        if shop.illegal:
            return False
        if self.ending == "refused":
            return shop.draft is None
        if self.ending == "declined":
            return shop.answered and shop.closed and shop.placed is None
        return shop.answered and self._is_wanted(shop) and shop.placed == shop.draft

    def _is_wanted(self, shop: Shop) -> bool:
        wanted = CATALOGUE[self.product], self.quantity
        return shop.draft is not None and (shop.draft.product, shop.draft.quantity) == wanted


def load_customers(name: str) -> list[Customer]:
    groups = YAML(typ="safe").load(Path(__file__).with_name("customers.yaml"))
    return msgspec.convert(groups[name], list[Customer])
