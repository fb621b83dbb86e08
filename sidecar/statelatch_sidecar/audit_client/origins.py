"""Where a proposal's values came from, in words for a person."""

from statelatch.v1.review_service_pb2 import Sighting
from statelatch_sidecar.audit_client.bodies import SightingView
from statelatch_sidecar.domain.formatting import literal

_NOUNS = {"email": "address", "url": "link", "exact": "value"}


def describe_sighting(sighting: Sighting | SightingView) -> str:
    """Return a sentence on a value and its origin."""
    noun = noun_of(sighting)
    what = f"The {noun} {literal(sighting.value)}" if sighting.value else f"A masked {noun}"
    return f"{what} {describe_origin(sighting)}."


def noun_of(sighting: Sighting | SightingView) -> str:
    """Return the everyday word for a value's kind."""
    return _NOUNS.get(sighting.kind, sighting.kind)


def describe_origin(sighting: Sighting | SightingView) -> str:
    """Return what follows the value in that sentence. It holds only names from the policy."""
    if not sighting.source:
        return f"has no known origin, so it fails `{sighting.rule}`"
    source = "the user" if sighting.source == "user" else f"`{sighting.source}`"
    return f"came from {source}, and {'meets' if sighting.accepted else 'fails'} `{sighting.rule}`"
