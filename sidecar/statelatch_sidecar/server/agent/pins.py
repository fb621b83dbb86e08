"""`GetPins` and `ReportTools`: the accepted tools of each MCP server, and changes to them."""

import hashlib
import json
from collections.abc import Sequence

import msgspec

from statelatch.v1 import agent_service_pb2 as pb
from statelatch_sidecar.domain.commands import Alert
from statelatch_sidecar.policy.model import Policy
from statelatch_sidecar.policy.pins import Difference, Listing, differences, read_listing
from statelatch_sidecar.prompting.prompts import prompt_version
from statelatch_sidecar.server.checks import checked_id, invalid

_PLACES_NAMED = 10
_NAME_CHARACTERS = 64


def get_pins(policy: Policy) -> pb.GetPinsResponse:
    return pb.GetPinsResponse(
        pins_json=policy.text.pins,
        prompt_version=prompt_version(policy),
        shadow=policy.mode.enforce_percent == 0,
    )


def alert_for(policy: Policy, request: pb.ReportToolsRequest) -> Alert | None:
    """Return an alert if a server's listing of tools differs from the policy's pins."""
    server = checked_id("server", request.server)
    try:
        listed = read_listing(request.listing_json)
    except ValueError as error:
        raise invalid(f"`listing_json` is no listing of tools: {error}") from None
    if policy.pins is None:
        return None
    # A tool that is gone tells the model nothing, and some servers list theirs by the host.
    found = [
        each
        for each in differences(policy.pins.servers.get(server, Listing()), listed)
        if each.path or each.listed is not msgspec.UNSET
    ]
    if not found:
        return None
    details = json.dumps(sorted(map(_as_json, found), key=_place), sort_keys=True)
    message = (
        f"The MCP server `{server}` differs from what the policy pins: {_in_words(found)}. "
        "`statelatch pin` shows the difference, and accepts it."
    )
    once = hashlib.sha256(f"{server}\0{details}".encode()).hexdigest()[:32]
    return Alert(message, details, once)


def _as_json(difference: Difference) -> dict[str, object]:
    return {key: value for key, value in difference._asdict().items() if value is not msgspec.UNSET}


def _place(entry: dict[str, object]) -> str:
    return repr((entry["tool"], entry["path"]))


def _in_words(found: Sequence[Difference]) -> str:
    """Say where the differences are. The server's new words stay out of what people are sent."""
    places = list(dict.fromkeys(map(_place_in_words, found)))
    more = len(places) - _PLACES_NAMED
    return ", ".join(places[:_PLACES_NAMED]) + (f" and {more} more" if more > 0 else "")


def _place_in_words(difference: Difference) -> str:
    if difference.tool is None:
        return "its instructions"
    tool = json.dumps(difference.tool[:_NAME_CHARACTERS])
    if not difference.path:
        return f"the new tool {tool}"
    return f"the {json.dumps(difference.path[0][:_NAME_CHARACTERS])[1:-1]} of {tool}"
