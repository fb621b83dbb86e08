"""A policy that imports other files. `»` marks the place that a message must name."""

import shutil
from pathlib import Path

import pytest

from statelatch_sidecar.domain.values import canonical
from statelatch_sidecar.policy.loader import load_policy, load_stored_policy
from statelatch_sidecar.policy.problems import PolicyError
from statelatch_sidecar.policy.syntax.imports import FILES_LIMIT
from statelatch_sidecar.policy.warnings import find_warnings
from tests.support.policies import example, write_policy
from tests.support.script import Script, rules

POLICY = """\
statelatch: 1
name: bank
initial: s
states: {s: {actions: [pay]}}
actions:
  pay: {params: json, tags: [money], let: {amount: params.cents}}
"""
COMMON = """\
imports: [names/base.yaml]
labels: {untrusted: Text that outsiders wrote.}
let: {is_small: 'within(amount, most)', is_internal: "domain(recipient) == 'a.example'"}
functions:
  within(n, limit): n > 0 && n <= limit
  domain(address): email(address).getDomain()
needs: [{name: known, tags: [money], require: has(params.cents)}]
guards:
  - {name: small, tags: [money], require: is_small}
  - {name: internal, tags: [mail], require: is_internal}
counters:
  payments: {tags: [money], at_most: 1}
  mails: {tags: [mail], key: recipient, at_most: 1}
"""
BASE = "constants: {most: 100}\ntags: {money: It moves money., mail: It sends mail.}\n"
FILES = {
    "bank/policy.yaml": POLICY + "imports: [../common.yaml]\n",
    "common.yaml": COMMON,
    "names/base.yaml": BASE,
}


def write(folder, changes=()):
    for name, text in (FILES | dict(changes)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("»", ""), encoding="utf-8")
    return folder / "bank" / "policy.yaml"


def assert_enforces(policy, most=100):
    s = Script(policy)
    assert rules(s.propose("pay", {})) == ["known"]
    assert rules(s.propose("pay", {"cents": most + 1})) == ["small"]
    s.do("pay", {"cents": most})
    assert rules(s.propose("pay", {"cents": 1})) == ["payments"]


def test_a_policy_uses_a_part_of_what_it_imports(tmp_path):
    assert_enforces(load_policy(write(tmp_path)))
    assert_enforces(load_policy(write(tmp_path), {"most": "7"}), 7)


def test_the_stored_text_needs_no_files(tmp_path):
    policy = load_policy(write(tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    assert policy.text.imports == {"../common.yaml": COMMON, "../names/base.yaml": BASE}
    stored = load_stored_policy(policy.text)
    assert stored.version == policy.version
    assert_enforces(stored)


@pytest.mark.parametrize(
    "imports",
    [
        "../names/base.yaml, ../common.yaml",
        "../common.yaml, ./../names/../common.yaml",
        "../common.yaml, ../bank/../common.yaml, ../link/base.yaml",
        "policy.d/../../common.yaml, policy.d/more.yaml",
    ],
)
def test_a_file_that_is_reached_twice_counts_once(tmp_path, imports):
    changes = {
        "bank/policy.yaml": f"{POLICY}imports: [{imports}]",
        "bank/policy.d/more.yaml": "imports: [../../common.yaml]",
    }
    (tmp_path / "link").symlink_to("names")
    policy = load_policy(write(tmp_path, changes))
    assert_enforces(policy)
    assert_enforces(load_stored_policy(policy.text))


def test_an_import_may_have_the_name_that_a_stored_policy_is_given(tmp_path):
    write(tmp_path, {"main.yaml": POLICY + "imports: [policy.yaml]", "policy.yaml": COMMON})
    assert_enforces(load_stored_policy(load_policy(tmp_path / "main.yaml").text))


def test_the_version_follows_the_imports_and_not_the_folder(tmp_path, monkeypatch):
    version = load_policy(write(tmp_path / "a")).version
    saved_on_windows = {"common.yaml": "\ufeff" + COMMON.replace("\n", "\r\n")}
    assert load_policy(write(tmp_path / "b", saved_on_windows)).version == version
    assert load_policy(write(tmp_path / "c", {"names/base.yaml": BASE + "#"})).version != version
    monkeypatch.chdir(tmp_path / "a" / "bank")
    assert load_policy(Path("policy.yaml")).version == version


def test_a_policy_with_no_import_is_versioned_as_in_the_first_release():
    assert b'"imports"' not in canonical(example("ordering").text)


def own(text):
    return {"bank/policy.yaml": FILES["bank/policy.yaml"] + text}


def base(text):
    return {"names/base.yaml": BASE + text}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (base("imports: [»../common.yaml]"), "cycle: common.yaml → names/base.yaml → common.yaml"),
        (base("imports: [»base.yaml]"), "cycle: names/base.yaml → names/base.yaml"),
        (base("imports: [»../bank/policy.yaml]"), "names/base.yaml → bank/policy.yaml"),
        (base("imports: [»common.yaml]"), "there is no file `names/common.yaml`"),
        (base("imports: [»../bank]"), "there is no file `bank`"),
        (base("imports: [»/common.yaml]"), "relative to this file"),
        (base("imports: »more.yaml"), "expected a list"),
        (base("»actions: {}"), "unknown key `actions`"),
        (base("statelatch: »2"), "reads policy format 1"),
        (base("let: {a: b»]"), "not valid YAML"),
        (base("guards: [{name: g, tags: [»mony], require: true}]"), "did you mean `money`?"),
        (base("guards: [{name: g, actions: [»refund], require: true}]"), "unknown action"),
        (base("guards: [{name: g, require: »amont > 0}]"), "did you mean `amount`? (in `pay`)"),
        (base("functions: {unused(x): x + »* 2}"), "not a valid expression"),
        (own("constants: {»most: 5}"), "`most` is already declared at names/base.yaml:1:13"),
        (own("tags: {»mail: Post.}"), "already declared at names/base.yaml:2:32"),
        (own("labels: {»untrusted: Other.}"), "already declared at common.yaml:2:10"),
        (own("let: {»is_small: true}"), "already declared at common.yaml:3:7"),
        (own("let: {»most: 1}"), "`most` is already a constant"),
        (own("functions: {»domain(a): a}"), "already declared at common.yaml:6:3"),
        (own("counters: {»mails: {at_most: 9}}"), "already declared at common.yaml:13:3"),
        (own("guards: [{name: »small, require: true}]"), "already has a rule `small`"),
        (own("let: {»unused: 1}"), "nothing uses the let"),
    ],
)
def test_a_mistake_is_told_in_its_file(tmp_path, changes, message):
    [(file, text)] = changes.items()
    before = text[: text.index("»")].split("\n")
    with pytest.raises(PolicyError) as caught:
        load_policy(write(tmp_path, changes))
    told = str(caught.value).replace(f"{tmp_path}/", "")
    assert told.startswith(f"{file}:{len(before)}:{len(before[-1]) + 1}: ")
    assert message in told and "\n" not in told


def test_two_files_cannot_be_stored_under_one_name(tmp_path):
    (tmp_path / "link").symlink_to("far/away")
    changes = {
        "bank/policy.yaml": POLICY + "imports: [../common.yaml, ../link/more.yaml]",
        "far/away/more.yaml": "imports: [../common.yaml]",
        "far/common.yaml": "guards: [{name: never, require: false}]",
    }
    with pytest.raises(PolicyError, match=r"two files have the path `\.\./common\.yaml`"):
        load_policy(write(tmp_path, changes))


def test_the_number_of_files_is_bounded(tmp_path):
    chain = {f"names/{n}.yaml": f"imports: [{n + 1}.yaml]" for n in range(FILES_LIMIT)}
    with pytest.raises(PolicyError, match="may import 100 files"):
        load_policy(write(tmp_path, chain | base("imports: [0.yaml]")))


def test_a_warning_names_the_imported_file(tmp_path):
    (tmp_path / "rules.yaml").write_text("guards:\n- {name: g, require: box.count < 3}")
    yaml = """
        imports: [rules.yaml]
        entities: {box: {type: t.Box}}
        initial: s
        states: {s: {actions: [a]}}
        actions: {a: }
    """
    policy = load_policy(write_policy(tmp_path, yaml, "message Box { int64 count = 1; }"))
    [warning] = find_warnings(policy)
    assert warning.problem.place == f"{tmp_path}/rules.yaml:2:10"
