"""Addresses, links, account numbers and names in text, for rules about a value's origin.

Text is read for three purposes, and each errs towards a refusal. A trusted text vouches only for
values that stand in it whole and well formed (`identifiers_in`). An outgoing text gives up all that
might be followed, so that a disguised link is one that nothing vouches for (`links_in`). A param
gives up all that a tool might take from it and show again later (`mentioned_in`).

Every function takes time in proportion to its input: a pattern that is searched for either never
gives back what it has matched, or tries a bounded number of characters. Groups are
atomic, never possessive: Python 3.11.2 matches a possessive group wrongly.
"""

from statelatch_sidecar.formats.identifiers.links import LinkKind, links_in
from statelatch_sidecar.formats.identifiers.mentions import mentioned_in
from statelatch_sidecar.formats.identifiers.names import (
    BREAK,
    barred_ends,
    barred_starts,
    literals,
    value_words,
    words,
)
from statelatch_sidecar.formats.identifiers.whole import IdentifierKind, identifiers_in, normalised

__all__ = [
    "BREAK",
    "IdentifierKind",
    "LinkKind",
    "barred_ends",
    "barred_starts",
    "identifiers_in",
    "links_in",
    "literals",
    "mentioned_in",
    "normalised",
    "value_words",
    "words",
]
