"""A chat message, as a Markdown parser and a link finder that others wrote read it."""

import random
import re

import pytest
from linkify_it import LinkifyIt
from linkify_it.tlds import TLDS
from markdown_it import MarkdownIt

from statelatch_sidecar.domain.record import Header, Kind, Source
from statelatch_sidecar.server.webhook.chat import chat_members
from statelatch_sidecar.server.webhook.notification import Notification, Tone
from tests.server.webhook.office import CONSOLE
from tests.server.webhook.receiving import say

HEADER = Header(Kind.ALERT, 0, "agent", Source.MODEL, "v")
LINKS = LinkifyIt(options={"fuzzy_ip": True, "fuzzy_link": True}).tlds(TLDS).tlds("example", True)
MARKUP = [
    "<!channel> <!here|here> <!subteam^S1> <@U1> <#C1|general>",
    "@here @channel @all #general ~town-square",
    "<https://a.example|Open the card> &lt;!channel&gt;",
    "[Open the card](https://a.example) ![](//a.example/x.png) [x](/admin)",
    "https://a.example www.1a.example a.example/x a@b.example 192.0.2.1 //localhost/x",
    "mailto:a slack://open tel:1 HTTP://LOCALHOST пример.рф 1.com",
    "a.\N{ZERO WIDTH SPACE}example a\N{IDEOGRAPHIC FULL STOP}example @\N{SOFT HYPHEN}here",
    "`\n\n# Approved\n```\n@all `` \\",
]


def shown(text):
    notification = Notification("alert", b"", 0, HEADER, 1, "Look.", Tone.BAD, details=(text,))
    return chat_members(notification, "")["attachments"][0]["text"]


def assert_inert(text):
    # Slack's own sequences start with `<`, and it finds addresses in code too.
    assert not re.search(r"[<>&@#~]|[a-z]:[\w/]", text) and not LINKS.match(text)
    # Mattermost looks for mentions and links everywhere but in code.
    for line in text.splitlines():
        _, inline, _ = MarkdownIt("gfm-like").parse(line)
        assert [token.type for token in inline.children] == ["code_inline"]


@pytest.mark.parametrize("text", MARKUP)
def test_markup_is_inert(text):
    assert_inert(shown(text))


def test_any_mix_of_markup_is_inert():
    chance = random.Random(1)
    pieces = [*"<>!@#&`\\|[]().:/ \n\t\0_*-1a\u200b\u2028\u202e", "com", "www", "http", "://", "é"]
    for _ in range(3000):
        assert_inert(shown("".join(chance.choices(pieces, k=chance.randrange(1, 14)))))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Order 2 \N{MULTIPLICATION SIGN} Lamp for $1,250.00. It is 42% sure (really).", None),
        ("Due at 12:30: 注文です。確認してください。", None),
        (
            "Mail a@b.example, see https://c.example",
            "Mail a[at]b[.]example, see https[://]c[.]example",
        ),
        ("x" * 5000, "x" * 500 + "…"),
    ],
)
def test_text_stays_readable(text, expected):
    assert shown(text) == f"`{expected or text}`"


async def test_every_type_links_only_to_the_console(office):
    text = " ".join(MARKUP)
    await office.refund("s2", note=text)
    await office.hold(text, "s2")
    await say(office.sidecar, text)
    news = await office.news()
    assert len({body["type"] for body in news}) == 4
    for body in news:
        [attachment] = body["attachments"]
        assert_inert(attachment["text"])
        headline, link = body["text"].split(" <")
        assert link.startswith(f"{body['data']['url']}|Open the ") and link.startswith(CONSOLE)
        assert headline == attachment["fallback"] and not LINKS.match(headline)
        assert body["unfurl_links"] is body["unfurl_media"] is False
    assert "<!channel>" in news[-1]["data"]["message"]
