"""A notification as the members that Slack's and Mattermost's incoming webhooks read.

No setting turns mentions and links off in both: Mattermost ignores Slack's `mrkdwn` and `parse`.
So text that we did not write is made inert twice. It is put in a code span, in which Mattermost
looks for no mention, not even a bare name. And it is defanged, since Slack finds its `<...>`
sequences and bare addresses in code too.
"""

import re
import unicodedata

from statelatch_sidecar.domain.values import Json
from statelatch_sidecar.server.webhook.notification import Notification

_LONGEST_LINE = 500
# Slack's entities for `<`, `>` and `&` would show as they are spelled in Mattermost's code spans.
_LOOKALIKES = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "&": "\N{FULLWIDTH AMPERSAND}",
        "#": "\N{FULLWIDTH NUMBER SIGN}",
        "~": "\N{TILDE OPERATOR}",
    }
)
# What makes an address of the text around it. Each match is put in square brackets.
_JOINTS = re.compile(
    r"""
      :?//+                                  # https://host, //host
    | (?<=[^\W\d]) : (?=\S)                  # mailto:name
    | (?<=\S) \. (?=[^\s\d.,;:!?'")\]])      # example.com, but not the end of a sentence
    | (?<=[^\s\d]) \. (?=\d)                 # www.1st, but not 250.00
    | (?<=\d) \. (?=\d+\.\d)                 # 192.0.2.1
    | [\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH FULL STOP}\N{HALFWIDTH IDEOGRAPHIC FULL STOP}]
      (?=[A-Za-z])
    """,
    re.VERBOSE,
)


def chat_members(notification: Notification, url: str) -> dict[str, Json]:
    """Return the message. `url` is its page in the console, or empty."""
    headline = _defanged(notification.headline)
    label = "Open the card" if notification.card_id else "Open the alerts"
    attachment = {
        # A phone's lock screen may show this, so it has no details.
        "fallback": headline,
        "color": notification.tone,
        "text": "\n".join(filter(None, map(_quoted, notification.details))),
        "mrkdwn_in": ["text"],
        "footer": f"Statelatch {notification.card_id or notification.header.decision_id}".strip(),
    }
    return {
        "text": f"{headline} <{url}|{label}>" if url else headline,
        # Always one: without it, Mattermost takes the request's `type` for a post's and refuses it.
        "attachments": [attachment],
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _quoted(text: str) -> str:
    """Return untrusted text as one short code span, or nothing if it is blank."""
    line = _one_line(text).replace("`", "'")
    if len(line) > _LONGEST_LINE:
        line = f"{line[:_LONGEST_LINE]}…"
    return line and f"`{_defanged(line)}`"


def _defanged(text: str) -> str:
    text = _JOINTS.sub(r"[\g<0>]", _one_line(text).translate(_LOOKALIKES))
    return text.replace("@", "[at]").replace("](", "] (")


def _one_line(text: str) -> str:
    """Leave out control characters and invisible ones, which could hide or reorder words."""
    kept = (c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf", "Cs"))
    return " ".join("".join(kept).split())
