"""The addresses, links and accounts that a trusted text vouches for, and how they are compared."""

import re
from collections.abc import Iterator
from typing import Literal

from statelatch_sidecar.formats.identifiers.accounts import accounts_in, normalised_account
from statelatch_sidecar.formats.identifiers.links import (
    delimited_links,
    normalised_email,
    normalised_url,
)

IdentifierKind = Literal["email", "url", "account"]

_NORMALISERS = {"email": normalised_email, "url": normalised_url, "account": normalised_account}
_ESCAPED_SPACE = re.compile(r"\\++[nrt\"\n]|(\\++)")
_RUN_ON_SENTENCE = re.compile(r"(?<=\.(?:com|org|net))\.[A-Z][a-z]{2,}+$")


def normalised(kind: IdentifierKind, value: str) -> str | None:
    """Return the spelling by which a value is compared, or None if it is not wholly of the kind."""
    return _NORMALISERS[kind](value.strip())


def identifiers_in(text: str) -> Iterator[tuple[IdentifierKind, str]]:
    """Yield the normalised values that stand whole in prose, or in the text of YAML or JSON."""
    text = _ESCAPED_SPACE.sub(lambda escape: escape[1] or " ", text.replace("\\/", "/"))
    for kind, link in delimited_links(text):
        # In "see example.com.Then reply", the writer left out a space.
        for spelling in dict.fromkeys([link, _RUN_ON_SENTENCE.sub("", link)]):
            if value := normalised(kind, spelling):
                yield kind, value
    for account in accounts_in(text):
        yield "account", account
