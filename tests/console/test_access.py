"""Who gets in, what they see, and what another site can make a browser do."""

import json
import ssl

import pytest

from statelatch_sidecar.console import sign_ins
from tests.cli.running import over_grpc, statelatch
from tests.console.harness import Person, ask, console_process, done, words
from tests.support.certificates import issuer_in

FIELD = "/field?session=known&entity=account&field=address"
# Each page, and who may open it.
PAGES = {
    "/reviews": {"desk-1", "lead"},
    "/sessions": {"audit", "lead"},
    "/session?id=known": {"audit", "lead"},
    FIELD: {"audit", "lead"},
    "/decisions": {"audit", "lead"},
    "/overview": {"audit", "lead"},
    "/verify": {"audit", "lead"},
    "/alerts": {"audit", "lead"},
    "/resume": {"keys", "lead"},
}
FORMS = {"/reviews": PAGES["/reviews"], FIELD: {"lead"}, "/verify": PAGES["/overview"]}
FORMS["/resume"] = PAGES["/resume"]


@pytest.fixture(scope="module")
def office(open_office):
    """Its console is the command's own, as a user starts it."""
    office = open_office()
    office.session(name="known")
    with console_process(*over_grpc(office.sidecar)) as (office.url, office.printed):
        yield office


def test_the_link_signs_in_once_and_opening_it_does_not_spend_it(office):
    link, first, second = office.printed.split()[-1], office.person(), office.person()
    assert office.sidecar.token not in office.printed
    assert "works once" in second.read(link)
    secret = {"secret": link.partition("secret=")[2]}
    cookie = first.http.post("/sign-in", data=secret).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and office.sidecar.token not in cookie
    assert "admin Sign out" in first.read("/")

    assert second.http.post("/sign-in", data=secret).status_code == 401
    assert "has been used" in words(second.get(link))
    assert not second.http.cookies


@pytest.mark.parametrize(
    ("token", "status"), [("", 401), ("wrong", 401), ("a\nb", 401), ("é", 401), ("bot", 403)]
)
def test_a_token_that_is_no_persons_does_not_sign_in(office, token, status):
    stranger = office.person()
    assert stranger.http.post("/sign-in", data={"token": token}).status_code == status
    assert not stranger.http.cookies


def test_a_stranger_is_sent_to_sign_in_and_then_only_to_the_consoles_own_pages(office):
    stranger = office.person()
    for path in PAGES:
        assert stranger.get(path).url.path == "/sign-in"
    for path in FORMS:
        assert stranger.http.post(path).headers["location"].startswith("/sign-in")
    for asked in ("//elsewhere.invalid", "/\\elsewhere.invalid", "https://a.invalid", "/a\r\nb: c"):
        sent = stranger.http.post("/sign-in", data={"token": "lead", "next": asked})
        assert sent.headers["location"] == "/"


@pytest.mark.parametrize("name", ["desk-1", "audit", "keys", "lead"])
def test_each_person_reaches_only_what_their_roles_allow(office, name):
    person = office.person(name)
    for path, allowed in PAGES.items():
        assert person.get(path).status_code == (200 if name in allowed else 403), path
    for path, allowed in FORMS.items():
        assert (person.send(path).status_code == 403) == (name not in allowed), path
    home = person.get("/")
    assert home.status_code == 200
    for path in ("/reviews", "/sessions", "/overview"):
        assert (f'href="{path}"' in home.text) == (name in PAGES[path])
    assert ("Correct it" in person.get(FIELD).text) == (name == "lead")


def test_a_revoked_token_or_role_loses_even_what_the_console_has_in_memory(office):
    office.session().run("note", {"name": "alert", "text": "A counted alert."}, done)
    people = [office.person(name) for name in ("audit", "lead")]
    assert all("A counted alert." in person.read("/overview") for person in people)
    office.staff(audit=None, lead="reviewer")
    try:
        for path in ("/overview", "/alerts", "/session?id=known"):
            assert people[0].get(path).url.path == "/sign-in"
            assert people[1].get(path).status_code == 403
    finally:
        office.staff()
    assert people[0].get("/overview").url.path == "/sign-in"


def test_signing_out_ends_the_cookie_for_good(office):
    person, thief = office.person("desk-1"), office.person()
    thief.http.cookies.update(person.http.cookies)
    assert person.send("/sign-out", form_key="another").status_code == 403
    assert thief.get("/reviews").url.path == "/reviews"
    person.send("/sign-out")
    assert thief.get("/reviews").url.path == "/sign-in"


def test_a_form_from_elsewhere_does_nothing(office):
    asked, person = ask(office.session()), office.person("desk-1")
    form = {"act": "reject", "key": asked, "request_id": "r", "form_key": person.form_key()}
    # Another port of this host is the same site, so the browser would send the cookie.
    for origin in ("http://127.0.0.1:1", "https://elsewhere.invalid", "null", ""):
        for path, members in (("/reviews", form), ("/sign-in", {"token": "lead"})):
            sent = person.http.post(path, data=members, headers={"origin": origin})
            assert sent.status_code == 403
    for key in ("", "é", office.person("desk-2").form_key()):
        assert person.http.post("/reviews", data=form | {"form_key": key}).status_code == 403
    person.get("/reviews", **form)
    assert office.client.get_decision(asked).verdict == "review"
    assert person.http.post("/reviews", data=form).status_code == 303
    assert office.client.get_decision(asked).verdict == "deny"


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]", 200), ("a.invalid", 421), ("127.0.0.1.a.invalid", 421)],
)
def test_it_answers_only_to_its_own_names(office, host, status):
    assert office.person().http.get("/sign-in", headers={"host": host}).status_code == status


def test_every_answer_forbids_other_sources_frames_and_caches(office):
    person = office.person("lead")
    for path in (*PAGES, "/", "/sign-in", "/nowhere", "/session", "/static/live.js"):
        headers = person.http.get(path).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["cache-control"] == ("no-cache" if "static" in path else "no-store")


def test_a_stranger_cannot_make_it_read_much(office):
    assert office.person().http.post("/sign-in", data={"token": "x" * 40_000}).status_code == 413


def test_a_masked_value_is_on_no_page_even_for_an_admin(office):
    session, pin = office.session(), "pin-8642"
    session.user_message(f"My PIN is {pin}.")
    call = {"action": "change_address", "params": {"address": "Here", "pin": pin}}
    changed = session.run_output(json.dumps(call), done).decision.decision_id
    asked, lead = ask(session, pin=pin), office.person("lead")
    field = f"/field?session={session.session_id}&entity=account&field=pin"
    pages = [lead.get(f"/decision?id={decision_id}") for decision_id in (changed, asked)]
    pages += map(lead.get, ("/reviews", f"/session?id={session.session_id}", field))
    typed = {"value": pin, "format": "text", "comment": "Reset."}
    pages += (lead.send(field, **typed, version=version) for version in ("0", "1"))
    assert [page.status_code for page in pages[-2:]] == [409, 200]
    for page in pages:
        assert 'class="masked"' in page.text and pin not in page.text, page.url


def test_a_sign_in_and_a_link_run_out():
    now_s = 0.0
    known = sign_ins.SignIns(lambda: now_s)
    key, secret = known.begin("token"), known.offer_link("token")
    assert known.link_token(secret) == "token" and not known.find(secret)
    now_s = sign_ins.LINK_S
    assert known.find(key) and not known.link_token(secret)
    now_s = sign_ins.SIGN_IN_S
    assert not known.find(key)


def test_signing_in_often_ends_only_ones_own_oldest():
    known = sign_ins.SignIns()
    other, own = known.begin("other"), [known.begin("own") for _ in range(25)]
    assert known.find(other)
    assert [bool(known.find(key)) for key in own] == [False] * 5 + [True] * 20


def test_a_teams_console_serves_tls_under_its_name_and_has_no_token(office, tmp_path):
    issue = issuer_in(tmp_path)
    authority = issue("authority")
    certificate, key = issue("localhost", authority)
    (tmp_path / "statelatch-data").symlink_to(office.sidecar.data)
    options = ["--sidecar", office.sidecar.address, "--url", "https://Console.invalid:443/"]
    options += ["--tls-cert", certificate, "--tls-key", key]
    with console_process(*options, cwd=tmp_path) as (url, printed):
        assert printed.endswith("Sign in with your own token at https://console.invalid\n")
        trust = ssl.create_default_context(cafile=authority.certificate)
        # Python 3.13 asks for extensions that the tests' certificates lack.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        http = Person(url.replace("127.0.0.1", "localhost"), verify=trust).http
        assert http.get("/sign-in").status_code == 421
        named = {"host": "console.invalid", "origin": "https://console.invalid"}
        cookie = http.post("/sign-in", data={"token": "audit"}, headers=named).headers["set-cookie"]
        assert cookie.startswith("__Host-statelatch=") and "Secure" in cookie


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--listen 0.0.0.0:0", "name it with --url"),
        ("--url http://console.invalid", "expected https://HOST"),
        ("--listen 7435", "write IP:PORT"),
        ("--tls-cert a.pem", "both --tls-cert and --tls-key"),
        ("--tls-cert a.pem --tls-key b.pem --listen 127.0.0.1:0", "cannot serve TLS with a.pem"),
        ("--token-file absent", "cannot read a token from absent"),
    ],
)
def test_a_wrong_call_is_explained(office, arguments, complaint):
    done = statelatch("console", "--sidecar", office.sidecar.address, *arguments.split())
    assert done.returncode == 2 and complaint in done.stderr
