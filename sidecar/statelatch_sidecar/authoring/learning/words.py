"""The English in names and messages: what a param's or a tool's name says it is."""

import re
from collections.abc import Collection

from statelatch_sidecar.policy.expressions.namespace import RESERVED

_ID_WORDS = ("id", "ids", "uuid", "uuids")
_VERBS = "get list find search read fetch lookup look query retrieve describe show view"
READING_VERBS = frozenset(_VERBS.split())
ENTITY = "seen"
# Each element in a step's loop over a result. A let has the element's own noun.
SHOWN = "shown"
# A name in a policy may have 128 characters. This leaves room for a prefix or a number.
LONGEST_NAME = 100


def words(name: str) -> list[str]:
    """The words of a name in snake_case, camelCase or kebab-case, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*", name)]


def snake(name: str) -> str:
    """A name that CEL and Protobuf accept."""
    return "_".join(words(name)) or "value"


def spoken(name: str) -> str:
    return " ".join(words(name)) or "value"


def says_id(name: str) -> bool:
    return any(word in _ID_WORDS for word in words(name)[-1:])


def says_lookup(action: str) -> bool:
    """Whether the name opens with a verb of reading, and joins no second verb to it."""
    own = words(re.split(r"\.|__", action)[-1])
    return bool(own) and own[0] in READING_VERBS and not {"or", "and"} & set(own)


def noun_of(name: str) -> str:
    """What an id names: `line_item` for `lineItemIds`. Empty for a bare `id`."""
    own = words(name)
    return "_".join(own[:-1]) if says_id(name) else singular("_".join(own))


def object_of(action: str) -> str:
    """What an action is about: `invoice` for `get_invoice_by_id`."""
    own = words(re.split(r"\.|__", action)[-1])
    after_verb = "_".join(own[1:] or own).partition("_by_")[0]
    return singular(re.sub(r"_(details|info)$", "", after_verb)) or "record"


def singular(noun: str) -> str:
    if noun.endswith(("ies", "sses", "xes", "ches", "shes")):
        return re.sub("ies$", "y", noun) if noun.endswith("ies") else noun[:-2]
    return noun if len(noun) < 3 or noun.endswith(("ss", "us")) else noun.removesuffix("s")


def element_noun(name: str) -> str:
    """What an element of a list is called: `item` in `items`. Empty if the name is no plural."""
    return "" if singular(snake(name)) == snake(name) else singular(snake(name))


def plural(noun: str) -> str:
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def variable(noun: str, taken: Collection[str] = ()) -> str:
    """A name for a let or a loop that hides nothing."""
    while noun in RESERVED or noun in (ENTITY, SHOWN) or noun in taken:
        noun = f"{'inner' if noun in taken else 'the'}_{noun}"
    return noun


def shared_stem(names: Collection[str]) -> str:
    """The words that the names all open with, or else the names joined by `or`."""
    stem = []
    for column in zip(*map(words, names), strict=False):
        if len(set(column)) > 1:
            break
        stem.append(column[0])
    if len(names) > 1 and stem[-1:] in (["by"], ["with"], ["from"]):
        stem.pop()
    return "_".join(stem) or "_or_".join(map(snake, names))
