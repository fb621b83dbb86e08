"""A policy's files, however they were saved, and its version."""

import shutil

import pytest

from statelatch_sidecar.domain.record import PolicyText
from statelatch_sidecar.policy.loader import load_policy, load_stored_policy
from statelatch_sidecar.policy.problems import PolicyError, SettingError
from tests.support.policies import EXAMPLES, ORDERING, example, policy_from, write_policy
from tests.support.script import Script, rules

ONE_ACTION = "initial: s\nstates: {s: {actions: [a]}}\nactions: {a: {params: %s}}\n"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ORDERING.parent, tmp_path / "订单 copy") / "policy.yaml"


def test_a_released_policy_loads_as_written_and_keeps_its_version(conversations):
    released = load_policy(conversations.parent / "ordering" / "policy.yaml")
    assert released.version == "06808b78fab98403235ffd13"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("**/policy.yaml")))
def test_an_example_loads_again_from_its_stored_text(path):
    policy = example(str(path.parent.relative_to(EXAMPLES)))
    assert load_stored_policy(policy.text).version == policy.version


def test_crlf_and_a_bom_change_nothing(copy):
    for file in (copy, copy.with_name("ordering.proto")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_policy(copy).version == example("ordering").version


def test_chinese_text_reaches_the_model(tmp_path):
    yaml = """
        initial: s
        states: {s: {actions: [a]}}
        actions:
          a:  # 下单
            params: t.P
            guards: [{name: g, require: params.city == "北京", message: "不送到{params.city}。"}]
    """
    policy = load_policy(
        write_policy(tmp_path, yaml, "// 下订单。\nmessage P { string city = 1; }")
    )
    assert policy.actions["a"].description == "下订单。"
    assert Script(policy).propose("a", {"city": "上海"}).message.startswith("不送到上海。")
    assert Script(policy).propose("a", {"city": "北京"}).verdict == "allow"


def test_another_encoding_is_named(copy):
    copy.write_text(copy.read_text(), encoding="utf-16")
    with pytest.raises(PolicyError, match=r"policy\.yaml:1:1: the file is not UTF-8"):
        load_policy(copy)


def test_the_version_covers_the_yaml_the_protos_and_the_settings(tmp_path):
    path = write_policy(tmp_path, ONE_ACTION % "t.P" + "constants: {n: 0}", "message P {}")
    versions = {load_policy(path).version, load_policy(path, {"n": "1"}).version}
    for file, comment in ((path, "# x\n"), (path.with_name("t.proto"), "// x\n")):
        file.write_text(file.read_text() + comment)
        versions.add(load_policy(path).version)
    assert len(versions) == 4


def test_an_imported_proto_is_stored_and_versioned_too(tmp_path):
    money = tmp_path / "common" / "money.proto"
    money.parent.mkdir()
    money.write_text('syntax = "proto3"; package c; message Money { int64 cents = 1; }')
    proto = 'import "common/money.proto";\nmessage P { c.Money price = 1; }'
    policy = load_policy(write_policy(tmp_path, ONE_ACTION % "t.P", proto))
    shutil.rmtree(money.parent)
    stored = load_stored_policy(policy.text)
    assert Script(stored).propose("a", {"price": {"cents": 5}}).verdict == "allow"


def test_a_proto_may_lie_outside_the_policys_folder(tmp_path):
    (tmp_path / "p.proto").write_text('syntax = "proto3"; message P { bool on = 1; }')
    path = write_policy(tmp_path / "policy", ONE_ACTION % "P" + "protos: [../p.proto]")
    assert Script(load_policy(path)).propose("a", {"on": False}).verdict == "allow"


@pytest.mark.parametrize("start", ["", "../.."])
def test_a_stored_policy_writes_no_file_outside_its_own_folder(tmp_path, start):
    protos = {f"{start}{tmp_path}/written": "text"}
    with pytest.raises(PolicyError, match="must be a relative path"):
        load_stored_policy(PolicyText(example("ordering").text.yaml, protos, {}))
    assert not list(tmp_path.iterdir())


CONSTANTS = """
    constants: {n: 1, rate: 0.5, code: "007", tiers: {a: 1}, names: [x], on: no, day: 2024-05-15}
    initial: s
    states: {s: }
    actions: {}
"""


def test_yaml_words_and_dates_stay_text(tmp_path):
    constants = load_policy(write_policy(tmp_path, CONSTANTS)).constants
    assert (constants["on"], constants["day"]) == ("no", "2024-05-15")


def test_a_setting_takes_the_type_of_its_constant(tmp_path):
    settings = {"n": "2", "rate": "1", "code": "008", "tiers.a": "3", "names": "[y, z]"}
    constants = load_policy(write_policy(tmp_path, CONSTANTS), settings).constants
    values = [constants[name] for name in ("n", "rate", "code", "tiers", "names")]
    assert repr(values) == "[2, 1.0, '008', {'a': 3}, ['y', 'z']]"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("rat", "1", "did you mean `rate`"),
        ("n", "two", "expected int"),
        ("n", "1,000", "expected int"),
        ("n", "", "expected int"),
        ("rate", ".nan", "expected double"),
        pytest.param("rate", "1" + "0" * 400, "expected double", id="huge"),
        ("code", "\udcff", "not UTF-8"),
        ("tiers.b", "1", "unknown constant `b`"),
        ("names", "[1]", "expected list<string>"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(tmp_path, name, value, message):
    with pytest.raises(SettingError, match=message):
        load_policy(write_policy(tmp_path, CONSTANTS), {name: value})


@pytest.mark.parametrize(
    "require",
    [
        "|\n      params.url != '' // given\n      && params.n < 9",
        '>-\n      params.url != \'http://a\'\n      && params.url != "\\"//" && params.n < 9',
        ">-\n      params.n < 9 // small",
    ],
)
def test_slashes_that_hide_nothing_are_taken(require):
    guards = f"guards:\n  - name: g\n    require: {require}"
    script = Script(policy_from(ONE_ACTION % "json" + guards))
    verdicts = [script.propose("a", {"url": "a", "n": n}).verdict for n in (9, 8)]
    assert verdicts == ["deny", "allow"]


def test_a_merge_key_merges_wherever_it_stands():
    policy = policy_from(
        ONE_ACTION % "json"
        + """constants:
  first: &first {a: 1, b: 1}
  second: &second {b: 2, c: 2}
  both: {a: 0, <<: [*first, *second]}
  quoted: {"<<": *first}
guards:
  - &blocked {name: g, require: "!(params.key in both)"}
  - {<<: *blocked, name: h}
"""
    )
    assert policy.constants["both"] == {"a": 0, "b": 1, "c": 2}
    assert list(policy.constants["quoted"]) == ["<<"]
    assert rules(Script(policy).propose("a", {"key": "c"})) == ["g", "h"]


def test_an_action_may_add_to_the_guards_that_it_merges():
    policy = policy_from("""
        initial: s
        states: {s: {actions: [a, b]}}
        actions:
          a: &a {params: json, guards: [&small {name: small, require: params.n < 9}]}
          b: {<<: *a, guards: [*small, {name: even, require: params.n % 2 == 0}]}
    """)
    assert rules(Script(policy).propose("b", {"n": 9})) == ["small", "even"]
