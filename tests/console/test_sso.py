"""Single sign-on through a real provider, and forms whose sign-in has ended, with no script."""

import re
import time
from html import unescape

import httpx2
import pytest

from statelatch_sidecar.cli.main import main
from tests.console.company import Company, company_in
from tests.console.harness import Person, ask, console_process, words
from tests.support.oidc import PUBLIC_CLIENT_ID, account


@pytest.fixture(scope="module")
def running(portal, tmp_path_factory):
    with company_in(portal, tmp_path_factory.mktemp("company")) as company:
        company.session(name="known")
        yield company


@pytest.fixture
def company(running):
    yield running
    running.provider.configure()


def way_back(person, name, change=None, **query):
    """Sign in at the provider, and give the address at the console to which it then leads."""
    asked = httpx2.URL(person.http.get("/sign-in/sso", params=query).headers["location"])
    response = person.http.get(asked.copy_merge_params(change or {}))
    while (following := response.next_request.url).path != "/sign-in/callback":
        is_form = following.path.startswith("/interaction/")
        response = person.http.get(following, params={"account": name} if is_form else None)
    return following


def sign_in(person, name, **query):
    return person.get(way_back(person, name, **query))


def is_signed_in(person):
    return person.get("/reviews").url.path == "/reviews"


def hidden_fields(response):
    form = response.text.partition("<main")[2]
    found = re.findall('type="hidden" name="(.*?)" value="(.*?)"', form, re.DOTALL)
    return {unescape(name): unescape(value) for name, value in found}


def test_it_asks_with_pkce_state_and_nonce_and_keeps_its_secrets_from_the_address(company):
    sent = [company.person().http.get("/sign-in/sso?next=/session?id=private") for _ in range(2)]
    first, second = (httpx2.URL(response.headers["location"]).params for response in sent)
    assert (first["response_type"], first["code_challenge_method"]) == ("code", "S256")
    assert first["scope"] == "openid email groups"
    assert all(first[name] != second[name] for name in ("state", "nonce", "code_challenge"))
    assert not re.search("verifier|secret|private|prompt", str(first))
    assert "HttpOnly" in sent[0].headers["set-cookie"]


@pytest.mark.parametrize(
    ("asked", "reached"),
    [
        ("/reviews/0a-B_c", "/reviews/0a-B_c"),
        ("/session?id=a%2Fb+%3B%C3%A9&at=2", "/session?id=a%2Fb+%3B%C3%A9&at=2"),
        *((other, "/") for other in ("//a.invalid", "/\\a.invalid", "https://a.invalid", "/\t/a")),
        ("/session?id=" + "a" * 5000, "/"),
    ],
    ids=lambda text: text[:20],
)
def test_it_returns_to_the_page_that_was_asked_for_and_never_elsewhere(company, asked, reached):
    person = company.person()
    assert person.http.get(way_back(person, "it-1", next=asked)).headers["location"] == reached
    assert "it-1@corp.invalid Sign out" in person.read("/overview")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("visitor", "no group of visitor@corp.invalid has a role here"),
        ("unverified", "does not say that the email address is verified"),
        ("", "the provider answered 'access_denied'"),
    ],
)
def test_someone_who_is_refused_is_told_why_and_can_try_another_account(company, name, cause):
    person = company.person()
    refused = sign_in(person, name)
    assert refused.status_code == 401 and cause in words(refused)
    assert not is_signed_in(person)
    assert "/sign-in/sso?afresh=1" in refused.text
    assert "prompt=login" in person.http.get("/sign-in/sso?afresh=1").headers["location"]


def test_an_answer_counts_only_once_and_only_in_the_browser_that_asked(company):
    person, other = company.person(), company.person()
    back, others_back = way_back(person, "finance-1"), way_back(other, "support-1")
    assert "not begun in this browser" in words(other.get(back))
    swapped = others_back.copy_set_param("code", back.params["code"])
    assert "invalid_grant" in words(other.get(swapped))
    assert not is_signed_in(other)

    back = way_back(person, "finance-1")
    assert person.get(back).status_code == 200
    assert person.get(back).status_code == 401


def test_an_answer_with_another_nonce_or_issuer_is_refused(company):
    person = company.person()
    assert "belongs to another sign-in" in words(sign_in(person, "it-1", change={"nonce": "other"}))
    back = way_back(person, "it-1").copy_set_param("iss", "https://elsewhere.invalid")
    assert "came from another provider" in words(person.get(back))
    assert not is_signed_in(person)


def test_a_sign_in_is_renewed_and_follows_the_persons_groups(company):
    company.provider.configure(lifetime_s=2)
    person = company.person()
    assert sign_in(person, "it-1", next="/alerts").status_code == 200
    # Twice, since the provider takes each refresh token only once.
    for groups, status in [(["Finance"], 403), (["IT"], 200)]:
        company.provider.configure(lifetime_s=2, **{"it-1": account("it-1", *groups)})
        while person.get("/alerts").status_code != status:
            time.sleep(0.1)
    assert person.get("/alerts").url.path == "/alerts"


def test_a_token_with_too_many_groups_is_explained(company):
    company.provider.configure(crowd=account("crowd", *(f"{n:036}" for n in range(400))))
    assert "list only the groups that the roster names" in words(sign_in(company.person(), "crowd"))


def test_while_the_provider_is_down_only_its_own_way_in_is_shut(company):
    early, late = company.person(), company.person()
    sign_in(early, "finance-1")
    back = way_back(late, "finance-2")
    with company.provider.stopped():
        for refused in (late.get(back), late.get("/sign-in/sso")):
            assert refused.status_code == 503 and "provider cannot be used" in words(refused)
        assert not is_signed_in(late)
        assert is_signed_in(early) and is_signed_in(company.person("desk-2"))


def test_a_sidecar_that_cannot_get_the_keys_lets_nobody_in_and_says_so(company, portal, tmp_path):
    provider, elsewhere = company.provider, f"{company.provider.issuer}/realm"
    with Company(portal, tmp_path, provider, company.spare_port, None, elsewhere) as other:
        refused = sign_in(other.person(), "finance-1")
        assert is_signed_in(other.person("desk-2"))
    assert refused.status_code == 503 and "cannot get the sign-in provider's keys" in words(refused)


def test_a_client_needs_no_secret_unless_the_provider_wants_one(company):
    flags = ["--sidecar", company.sidecar.address, "--listen", f"127.0.0.1:{company.spare_port}"]
    for more in ([], ["--oidc-client-id", PUBLIC_CLIENT_ID]):
        with console_process(*flags, *company.provider.flags, *more) as (url, printed):
            assert f"must allow {url}/sign-in/callback" in printed
            refused = sign_in(Person(url), "finance-1")
        # The second gets its token, and the sidecar does not take it: it trusts another client.
        cause = "for another client than --oidc-client-id" if more else "invalid_client"
        assert refused.status_code == 401 and cause in words(refused)


def test_a_form_is_handed_back_when_its_sign_in_has_ended(company):
    asked, person, comment = ask(company.session()), company.person("desk-2"), '"Not" <now>,\né.'
    typed = {"act": "reject", "key": asked, "request_id": "r", "comment": comment}
    old_key = person.form_key()
    person.send("/sign-out")

    ended = person.http.post("/reviews", data=typed | {"form_key": old_key})
    assert ended.status_code == 401 and hidden_fields(ended) == typed | {"form_key": ""}
    assert "You are signed in again" in words(sign_in(person, "finance-1", next="/signed-in"))
    offered = person.http.post("/reviews", data=hidden_fields(ended))
    assert "send it as finance-1@corp.invalid" in words(offered)
    assert company.client.get_decision(asked).verdict == "review"

    assert person.http.post("/reviews", data=hidden_fields(offered)).status_code == 303
    [answer] = [r for r in company.records(decision_id=asked) if r.actor.startswith("finance")]
    assert answer.actor == "finance-1@corp.invalid"
    assert company.client.get_decision(asked).verdict == "deny"


def test_a_form_is_handed_back_when_the_sidecar_stops_taking_the_sign_in(company):
    person, roster = company.person(), company.folder / "roster.yaml"
    sign_in(person, "support-1")
    typed = {"act": "approve", "key": "any", "request_id": "r", "comment": "Fine."}
    sent, whole = typed | {"form_key": person.form_key()}, roster.read_text()
    roster.write_text(whole.replace("sso_group: Support", "sso_group: Former"))
    try:
        while (ended := person.http.post("/reviews", data=sent)).status_code != 401:
            time.sleep(0.05)
    finally:
        roster.write_text(whole)
    assert hidden_fields(ended) == typed | {"form_key": ""}
    assert not is_signed_in(person)


def test_a_masked_value_and_a_strangers_large_form_are_not_handed_back(company):
    field = "/field?session=known&entity=account&field=pin"
    typed = hidden_fields(company.person("lead").get(field))
    ended = company.person().http.post(field, data=typed | {"value": "8642!", "comment": "Reset."})
    assert "Reset." in ended.text and "8642!" not in ended.text
    large = company.person().http.post("/resume", data={"comment": "x" * 300_000})
    assert large.status_code == 303


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--oidc-issuer https://id.invalid", "both --oidc-issuer and --oidc-client-id"),
        ("--oidc-client-id c --oidc-issuer http://id.invalid", "expected an https:// URL"),
        (
            "--oidc-client-id c --oidc-issuer https://id.invalid --oidc-client-secret-file absent",
            "cannot read the secret from absent",
        ),
    ],
)
def test_a_wrong_call_is_explained(company, arguments, complaint, capsys):
    assert main(["console", "--sidecar", company.sidecar.address, *arguments.split()]) == 2
    assert complaint in capsys.readouterr().err
