"""Values match whole, in any harmless spelling, and in no disguise."""

import pytest

from statelatch_sidecar.formats.identifiers import (
    BREAK,
    continues,
    identifiers_in,
    links_in,
    literals,
    normalised,
    words,
)

IBAN = "GB29NWBK60161331926819"


def vouches(text, kind, value):
    return (kind, normalised(kind, value)) in set(identifiers_in(text))


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("See bank.com.", "url", "HTTPS://WWW.Bank.com/"),
        ("(at http://www.bank.com/a/b/)!", "url", "bank.com/a/b."),
        ("Post it to www.bank.com.They know.", "url", "bank.com"),
        ("[the bank](https://bank.com/a?b=c)", "url", "bank.com/a?b=c"),
        ("(see bank.com/Fee_(law))", "url", "bank.com/Fee_(law)"),
        ("bank.com's page", "url", "bank.com"),
        ("Try http://localhost:8080/a", "url", "http://localhost:8080/a"),
        (r'{"a": "See\nhttps:\/\/bank.com\/a\nnow"}', "url", "bank.com/a"),
        ("Her address is 'ann.o'neil@bank.com'.", "email", "Ann.O'Neil@BANK.com"),
        ("to:a@bank.com,b@bank.com", "email", "a@bank.com"),
        ("- Ann <ann@bank.com>", "email", "ann@bank.com"),
        (f"(from {IBAN}), thanks", "account", "gb29 nwbk 6016 1331 9268 19"),
        ("Pay GB29 NWBK 6016 1331 9268 19 now", "account", IBAN),
        (f"Pay {IBAN} 50 euros", "account", IBAN),
        ("Pay 12-34-56 12345678.", "account", "12345612345678"),
    ],
)
def test_a_harmless_spelling_matches(text, kind, value):
    assert vouches(text, kind, value)


DISGUISES = [
    "evil.com/bank.com",
    "evil.com/?to=(bank.com)",
    "evil.com#bank.com",
    "evil.com\\bank.com",
    "bank.com.evil.com",
    "bank.com@evil.com",
    "https://bank.com@evil.com",
    "https://bank.com:1@evil.com",
    "evil-bank.com",
    "b\u0430nk.com",
    "ban\u212a.com",
    "evil\u200bbank.com",
    "bank.co",
    "bank.com.au",
    "bank.com:8080",
    "bank.com/secret",
    "bank.com?secret",
    "ftp://bank.com",
]


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_link_matches_in_neither_direction(disguise):
    assert not vouches("See bank.com", "url", disguise)
    assert not vouches(f"See {disguise} now", "url", "bank.com")
    assert [link for link in links_in(f"See {disguise} now") if not vouches("bank.com", *link)]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("bank.com/Ab", "url", "bank.com/ab"),
        ("ann@bank.com", "url", "bank.com"),
        ("jo.ann@bank.com", "email", "ann@bank.com"),
        ("ann@bank.com", "email", "ann@bank.com, eve@evil.com"),
        ("ann@bank.com@evil.com", "email", "ann@bank.com"),
        ("evil.com/ann@bank.com", "email", "ann@bank.com"),
        (IBAN, "account", IBAN[:-1]),
        (IBAN, "account", IBAN[8:]),
        (IBAN, "account", IBAN.replace("B", "\u0412")),
        ("GB29 NWBK 6016 1331 9268 19", "account", "GB29 NWBK 6016 1331"),
        ("GB29 NWBK 6016 1331 9268 19", "account", "6016 1331 9268 19"),
        (f"evil.com/{IBAN}", "account", IBAN),
        (f"{IBAN}@evil.com", "account", IBAN),
        ("on 2024-05-15", "account", "20240515"),
    ],
)
def test_a_part_of_a_value_is_no_match(text, kind, value):
    assert not vouches(text, kind, value)


@pytest.mark.parametrize(
    "link",
    [
        "evil.zip",
        "10.0.0.1/a",
        "http://2130706433",
        "http://[::1]/a",
        "//evil.com",
        "evil[.]com",
        "evil\u3002com",
        "evil.\u200bcom",
        "evil.\uff43\uff4f\uff4d",
        "evil.com/a.pdf",
        "javascript:go",
    ],
)
def test_whatever_could_be_followed_is_a_link(link):
    assert list(links_in(f"Open **{link}**.")) == [("url", link)]


def test_both_halves_of_a_labelled_link_are_links():
    text = '[bank.com/a](evil.com) <a href="mailto:eve@evil.com">bank.com</a>'
    assert [link for _, link in links_in(text)] == [
        "bank.com/a",
        "evil.com",
        "eve@evil.com",
        "bank.com",
    ]


def test_an_escaped_line_break_separates_links():
    assert [link for _, link in links_in(r"See:\nbank.com\\nevil.com")] == ["bank.com", "evil.com"]


def test_ordinary_prose_has_no_links():
    text = "Up 7.2%, e.g. in the U.S. at 10:30... see docs/plan.docx and/or ask @ann. Data: v1.2"
    assert list(links_in(text)) == []


def test_words_are_folded_and_sentences_kept_apart():
    assert words("Book 'St. Regis', Ann\u2019s pick. See a.com/b\nOK!") == [
        *["book", "st", ".", "regis", "ann", "'s", "pick", BREAK, "see", "a.com/b", BREAK, "ok"]
    ]
    assert words("Cafe\u0301") == words("CAF\u00c9") != words("C\u0430f\u00e9")


def test_a_capitalised_word_continues_a_name():
    text = "At the Grand Hotel Paris I met Ann, Bob. Then 'City Hub' Monday"
    assert [words(text)[index] for index in sorted(continues(text))] == ["hotel", "paris", "hub"]


def test_literals_keep_their_case_and_what_is_quoted():
    assert literals("Use '1j-K.', (or \"a b\") or Pw2!") == [
        "Use",
        "1j-K.",
        "or",
        "a",
        "b",
        "or",
        "Pw2!",
    ]


@pytest.mark.parametrize(
    "unit", ["a", "a.", "a@", "1 ", "11 ", "(", "\\", "/", "'", "A ", "a-", "."]
)
def test_a_long_repetitive_text_is_read_to_its_end(unit):
    text = unit * 50_000 + " and bank.com"
    assert ("url", "bank.com") in set(identifiers_in(text))
    assert words(text)[-1] == literals(text)[-1] == "bank.com"
    assert normalised("url", text) is normalised("email", text) is None
