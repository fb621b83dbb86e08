"""Values that change on their way between JSON, Protobuf and CEL unless care is taken."""

import json

import pytest

from tests.engine.policies import inline
from tests.support.script import Script


def guarded(require, params="t.Every"):
    action = {"params": params, "guards": [{"name": "g", "require": require}]}
    return Script(inline(f"act: {json.dumps(action)}"))


@pytest.mark.parametrize("key", ["007", "-0"])
def test_a_results_integer_key_in_an_odd_spelling_is_settled(key):
    s = Script(inline("act: {result: t.Every}"))
    s.propose("act")
    assert s.report({"by_number": {key: "x"}}).outcome == "succeeded"


@pytest.mark.parametrize(("limit", "over"), [(100.0, 100.000003), (16777216.0, 16777217)])
def test_a_float_is_not_rounded_down_to_pass_a_guard(limit, over):
    s = guarded(f"params.f32 <= {limit}")
    assert s.propose("act", {"f32": over}).verdict == "deny"
    assert s.propose("act", {"f32": limit}).verdict == "allow"


def test_the_unsigned_keys_of_a_map_stay_unsigned():
    s = guarded("params.by_size.map(size, size + 1u) == [2u, 3u]")
    assert s.propose("act", {"by_size": {"2": 0, "1": 0}}).verdict == "allow"


def test_an_extract_is_not_cut_at_a_nul():
    s = guarded("extract(string(params.blob), '.*') == 'admin'")
    assert s.propose("act", {"blob": "YWRtaW4AeA=="}).verdict == "deny"
