"""URLs, e-mail addresses, IP addresses and ranges. Nothing here opens a connection."""

import pytest

from statelatch_sidecar.policy import cel
from tests.policy.cel.engines import ENVIRONMENT, evaluate

PARTS = "[url(s)].map(u, [u.getScheme(), u.getHost(), u.getHostname(), u.getPort()])[0]"


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("https://example.com:80/a?b#c", ["https", "example.com:80", "example.com", "80"]),
        ("HTTPS://Example.COM.", ["https", "example.com", "example.com", ""]),
        ("https://evil.example./a", ["https", "evil.example", "evil.example", ""]),
        ("https://evil.example.:80", ["https", "evil.example:80", "evil.example", "80"]),
        ("https://bank.example:x@evil.example/", ["https", "evil.example", "evil.example", ""]),
        ("https://evil.example#@bank.example", ["https", "evil.example", "evil.example", ""]),
        ("http://[2001:DB8:0::1]:080/", ["http", "[2001:db8::1]:80", "2001:db8::1", "80"]),
        ("http://192.0.2.1", ["http", "192.0.2.1", "192.0.2.1", ""]),
        ("file:///notes", ["file", "", "", ""]),
        ("mailto:a@example.com", ["mailto", "", "", ""]),
        ("/path", ["", "", "", ""]),
    ],
)
def test_a_url_has_the_parts_that_a_client_uses(text, parts):
    assert evaluate(PARTS, s=text) == parts


@pytest.mark.parametrize(
    ("written", "path"),
    [("", ""), ("/a b/é%2F", "/a%20b/%C3%A9%2F"), ("/a/../b/%2E%2e/c/.", "/c/"), ("/..", "/")],
)
def test_a_urls_path_is_escaped_and_has_no_dot_segment(written, path):
    assert evaluate("url(s).getEscapedPath()", s=f"https://example.com{written}") == path


NOT_PARSED = {
    ("url", "isURL"): [
        "", "example.com/a", "../a", "//example.com", "https:example.com", "https:///example.com",
        "https://bank.example\\@evil.example", "https://a@b@example.com", "https://exa\tmple.com",
        " https://example.com", "https://example.com/a/.. ", "https://еxample.com",
        "https://%65xample.com", "https://a:b:c/", "https://example.com:65536", "http://3221225985",
        "http://0xc0.0.2.1", "http://192.0.513", "http://[::ffff:c000:201]", "http://[1]",
        "https://example.com/%zz", "https://example..com", "http://3221225985./",
    ],
    ("email", "isEmail"): [
        "", "a", "a@b@example.com", "a@example.com, b@evil.example", "A <a@example.com>",
        "a@example.com\n", "a@еxample.com", '"a@evil.example"@example.com', "a..b@example.com",
        "a.@example.com", "a@example.com.",
        "a%evil.example@example.com", "=?utf-8?q?a=40evil.example=3e?=@example.com",
    ],
    ("ip", "isIP"): ["", "10.0.0.01", "10.0.1", "::ffff:192.0.2.1", "fe80::1%eth0", "192.0.2.1/8"],
    ("cidr", "isCIDR"): ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/08", "10.0.0.0/255.0.0.0", "::/129"],
}  # fmt: skip


@pytest.mark.parametrize(
    ("parse", "test", "text"),
    [(*names, text) for names, texts in NOT_PARSED.items() for text in texts],
)
def test_text_that_readers_could_take_differently_is_no_address(parse, test, text):
    assert evaluate(f"{test}(s)", s=text) is False
    with pytest.raises(cel.EvaluationError):
        evaluate(f"{parse}(s)", s=text)


@pytest.mark.parametrize(
    "claim",
    [
        "isURL('https://example.com') && isIP('::1') && isCIDR('::/0') && isEmail('a@example.com')",
        "'o\\'neil+a@example.com'.isEmail()",
        "url('/?a=1&b=x+y&b=%26&c').getQuery() == {'a': ['1'], 'b': ['x y', '&'], 'c': ['']}",
        "email('Ann@Example.COM').getDomain() == 'example.com'",
        "email('Ann@Example.COM').getLocalPart() == 'Ann'",
        "email('a@EXAMPLE.com') in [email('a@example.com')]",
        "ip('::1').family() == 6 && ip('10.0.0.1').family() == 4",
        "ip.isCanonical('2001:db8::a') && !ip.isCanonical('2001:DB8::A')",
        "ip('0.0.0.0').isUnspecified() && ip('127.0.0.2').isLoopback() && !ip('::2').isLoopback()",
        "ip('fe80::1').isLinkLocalUnicast() && !ip('fd80::1').isLinkLocalUnicast()",
        "['224.0.0.1', 'ff02::1'].all(a, ip(a).isLinkLocalMulticast())",
        "!['224.0.1.1', 'ff05::1', '2002::1'].exists(a, ip(a).isLinkLocalMulticast())",
        "ip('192.168.0.1').isGlobalUnicast()",
        "!['255.255.255.255', '::', '::1', 'ff00::1'].exists(a, ip(a).isGlobalUnicast())",
        "cidr('10.0.0.9/8').containsIP('10.255.0.1') && !cidr('10.0.0.0/8').containsIP(ip('::1'))",
        "cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16')",
        "!cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))",
        "cidr('10.0.0.9/8').ip() == ip('10.0.0.9') && cidr('::/7').prefixLength() == 7",
        "string(dyn(cidr('10.0.0.9/8').masked())) == '10.0.0.0/8'",
        "size([ip('::1'), ip('0::1'), ip('::2')].distinct()) == 2",
    ],
)
def test_a_claim_holds(claim):
    assert evaluate(claim) is True


def test_an_address_is_not_compared_with_text():
    with pytest.raises(RuntimeError, match="no matching overload"):
        cel.check(ENVIRONMENT, "ip(s) != '::1'")
    with pytest.raises(cel.EvaluationError, match="cannot be compared"):
        evaluate("dyn(ip(s)) != params", s="::1", params="::1")


@pytest.mark.parametrize(
    "text", ["cidr('10.0.0.0/80')", "cidr(s).containsIP('x')", "s.findAll('(', 1)", "url('x')"]
)
def test_a_literal_that_is_not_valid_is_found_at_load(text):
    [(_, offset)] = cel.literal_problems(cel.check(ENVIRONMENT, text))
    assert offset == text.index("'")
