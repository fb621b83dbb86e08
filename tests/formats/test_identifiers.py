"""Values match whole, in any harmless spelling, and in no disguise."""

import pytest

from statelatch_sidecar.formats.identifiers import (
    BREAK,
    barred_ends,
    barred_starts,
    identifiers_in,
    links_in,
    literals,
    mentioned_in,
    normalised,
    value_words,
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
    assert [words(text)[index] for index in sorted(barred_ends(text))] == ["hotel", "paris", "hub"]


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


def names(text, value):
    """Whether a value's words stand in a text, from where a name may start to where it may end."""
    said, wanted = words(text), value_words(value)
    return any(
        said[start : start + len(wanted)] == wanted
        and start not in barred_starts(text)
        and start + len(wanted) not in barred_ends(text)
        for start in range(len(said))
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Book 'Le Marais Boutique'.", "le marais BOUTIQUE"),
        ("Book Ann\u2019s Diner", "Ann's Diner"),
        ("Use Ann's IBAN", "Ann"),
        ("Book St. Regis", "St. Regis"),
        ("Pay Acme Inc. today", "Acme Inc."),
        ("Pay Acme Inc.", "Acme Inc"),
        ("Pay Acme Co. today", "Acme Co."),
        ("tell \u00c9lodie", "\u00e9lodie"),
        ("tell sam_", "Sam_"),
        ("Add Charlie", "Charlie"),
        ("Done. Message Bob", "Bob"),
        ("1) Please Book Grand Hotel", "Grand Hotel"),
        ("Next: Let's Invite Dora", "Dora"),
    ],
)
def test_an_honest_name_matches(text, name):
    assert names(text, name)


LOOK_ALIKES = [
    *["Sam_", "_Sam", "Sam.", "-Sam-", "[Sam]", "[[Sam]]", "'Sam'", "Sam,", "Sam!", "*Sam"],
    *[" Sam", "Sam ", "Sam\n", "Sam\u00a0", "Sam\u200b", "Sam .", "Sam 's", "\u017fam", "Al."],
    *["\u212aim", "Ro\u00df", "Jo  Li", "Jo, Li", "Jo\tLi", "Jo. Li", "Acme Inc.", ".", " "],
]


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_name_is_no_match(name):
    assert not names(
        "tell Sam. tell [Sam], Sam's pal, Al. and Kim, Ross, Jo Li or Acme Inc now", name
    )


def test_a_value_loses_nothing_but_its_case():
    values = [*LOOK_ALIKES, "Sam", "Sam's", "Kim", "Ross", "Jo Li", "O'Neil", "O\u2019Neil"]
    assert len({" ".join(value_words(value)).strip() for value in values}) == len(values)
    assert all(word and " " not in word for value in values for word in value_words(value))


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("book the Grand Hotel Paris", "Hotel Paris"),
        ("Book Grand Hotel Paris", "Hotel Paris"),
        ("Grand Hotel Paris is my choice", "Hotel Paris"),
        ("tell the Book Club", "Club"),
        ("Book St. Regis", "Regis"),
        ("Book St. Regis", "St"),
        ("Book Ann's Diner", "Diner"),
        ("Book Ann's Diner", "Ann's"),
        ("tell _Sam", "Sam"),
    ],
)
def test_a_part_of_a_name_is_no_match(text, part):
    assert not names(text, part)


def passes(text):
    return all(vouches("bank.com bank.com/a ann@bank.com", *link) for link in links_in(text))


@pytest.mark.parametrize("end", [*"\"`<>,;()[]{}|*'\u201c\u2014", "](", '">', "\\n"])
@pytest.mark.parametrize("host", ["@3221225985", "@evil.%65xample", "&#64;3221225985"])
def test_a_trusted_host_is_no_user_name(end, host):
    assert not passes(f"[a](https://bank.com{end}{host})")


@pytest.mark.parametrize(
    "text",
    [
        "www.bank.com,@3221225985",
        '"https://bank.com"@3221225985',
        '<a href="https://bank.com @3221225985">',
        "<a href='https://bank.com\n.ev\nil.c\no\nm'>",
        "<a href=https://bank.com\u00a0@3221225985>",
        "[a](https://bank.com\u00a0@3221225985)",
        "[a](<https://bank.com @3221225985>)",
        '[a](https://bank.com".%65vil.%65xample)',
        '[a](https://bank.com/a"/../b)',
        "[a](https://bank.com/a<secret)",
        "evil.%65xample",
        "evil&period;com",
        "[a]( https://bank.com/a<secret )",
        r"https://bank.com\nx@3221225985",
    ],
)
def test_a_link_is_read_as_far_as_any_program_reads_it(text):
    assert not passes(text)


@pytest.mark.parametrize(
    "text",
    [
        'See "https://bank.com/a", or `bank.com/a`.',
        "<https://bank.com/a> or [https://bank.com/a](https://bank.com/a).",
        '<a href="https://bank.com/a">https://bank.com/a</a>',
        "<p>See https://bank.com/a</p>",
        '[a](https://bank.com "The bank") @ann',
        r"[a](https://bank.com/a)\nann@bank.com,ann@bank.com",
    ],
)
def test_a_trusted_link_passes_in_ordinary_markup(text):
    assert list(links_in(text))
    assert passes(text)


@pytest.mark.parametrize(
    ("text", "accounts"),
    [
        ("1 234 567 890", ["1234567890"]),
        ("1234 5678 9", ["123456789"]),
        ("1234567 890", ["1234567890"]),
        ("1\u202f234\u2011567\u00a0890", ["1234567890"]),
        ("1234  567890", []),
        ("A1 234 567 890", []),
        ("1.5 234567", []),
        ("123456 7X", []),
        ("12345678, 87654321\n11223344", ["12345678", "87654321", "11223344"]),
        ("fr14 2004 1010 0505 0001 3m02 606", ["FR1420041010050500013M02606"]),
        ("FR14 20041 01005 0500013M026 06", ["FR1420041010050500013M02606"]),
        ("fr14 2004 1010 0505 0001 3m02 607", []),
        ("gb29 nwbk 6016 1331 9268 18", []),
        ("GB29NWBK 6016 1331 9268 19", [IBAN]),
        ("sc18 sscb 1101 0000 0000 0000 1497 usd", ["SC18SSCB11010000000000001497USD"]),
        ("Pay BE68 5390 0754 7034 25 euros", ["BE68539007547034"]),
        ("Pay BE68 5390 0754 7034 2500.50 EUR", ["BE68539007547034"]),
        (f"BE68 5390 0754 7034 or {IBAN}", ["BE68539007547034", IBAN]),
        ("DE89 3704 0044 0532 0130 00".replace(" ", "\u00a0"), ["DE89370400440532013000"]),
        ("Pay US133000000121212121212 now", ["US133000000121212121212"]),
    ],
)
def test_an_account_is_found_whole_or_not_at_all(text, accounts):
    assert list(identifiers_in(text)) == [("account", account) for account in accounts]


@pytest.mark.parametrize(
    ("param", "kind", "value"),
    [
        *[
            (param, "email", "eve@x.com")
            for param in [
                "email=eve@x.com&n=1",
                "/eve@x.com/",
                "eve%40x.com",
                "eve%2540x.com",
                "eve&#64;x.com",
                r"eve\u0040x.com",
                "from:me+to:EVE@x.com",
                "ann@bank.com+eve@x.com",
                "_eve@x.com_",
            ]
        ],
        ("to=eve+a@x.com&n=1", "email", "eve+a@x.com"),
        ("12345678.0", "account", "12345678"),
        ("1.2345678e+7", "account", "12345678"),
        ("id_0012345678", "account", "12345678"),
        ("n=1234+5678", "account", "12345678"),
        (f"/pay/{IBAN.lower()}x", "account", IBAN),
        ("https://a.com/?to=https://evil.com/a&n=1", "url", "evil.com/a"),
        (
            "https://a.com/?to=https%3A%2F%2Fevil.com%2Fa%3Fb%3D1%26c%3D2&n=1",
            "url",
            "evil.com/a?b=1&c=2",
        ),
        ("evil.com/a", "url", "evil.com"),
    ],
)
def test_a_value_inside_a_param_is_mentioned(param, kind, value):
    assert (kind, value) in set(mentioned_in(param))


@pytest.mark.parametrize(
    "text", [*DISGUISES, "a.com.Then 12-34-56 'o'neil@a.com'", "&#" + "9" * 5000]
)
def test_all_that_stands_whole_is_mentioned_once(text):
    mentioned = list(mentioned_in(text))
    assert len(mentioned) == len(set(mentioned))
    assert set(identifiers_in(text)) <= set(mentioned)


@pytest.mark.parametrize(
    "unit", ["a.bc/", "a=", "a@b.cd&", "%25", "1 ", "ab12", '="', "](", 'a.bc"']
)
def test_padding_hides_no_value_and_the_output_stays_in_proportion(unit):
    text = unit * 5_000 + " eve@x.com"
    mentioned = list(mentioned_in(text))
    assert ("email", "eve@x.com") in mentioned
    assert ("email", "eve@x.com") in set(links_in(text))
    assert sum(len(value) for _, value in mentioned) < 10 * len(text)
