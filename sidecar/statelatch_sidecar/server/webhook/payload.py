"""A notification as the body of a request, which both a program and a chat server can read."""

from urllib.parse import quote

from statelatch_sidecar.domain.times import to_datetime
from statelatch_sidecar.domain.values import encode
from statelatch_sidecar.server.webhook.chat import chat_members
from statelatch_sidecar.server.webhook.notification import Notification


def payload(notification: Notification, console_url: str) -> bytes:
    header, url = notification.header, _url(notification, console_url)
    details = notification.details
    # An alert's text stands by itself.
    sentences = details if notification.type == "alert" else (notification.headline, *details)
    data = {
        "message": " ".join(sentences) or notification.headline,
        "url": url,
        "session_id": header.session_id,
        "decision_id": header.decision_id,
        "action": header.action,
        "chain": header.chain,
        "sequence": header.sequence,
        "number": notification.number,
        "policy_version": header.policy_version,
        **notification.data,
    }
    return encode(
        {
            "type": f"statelatch.{notification.type}",
            "timestamp": to_datetime(notification.time_us),
            "data": data,
            **chat_members(notification, url),
        }
    )


def _url(notification: Notification, console_url: str) -> str:
    """Return the notification's page in the console. What was erased has none."""
    if console_url and notification.card_id:
        return f"{console_url}/reviews/{quote(notification.card_id, safe='')}"
    return f"{console_url}/alerts" if console_url and notification.type == "alert" else ""
