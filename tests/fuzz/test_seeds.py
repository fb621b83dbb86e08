"""Each harness on its seeds, which needs no atheris."""

import importlib

import pytest

from statelatch_sidecar.policy import tool_calls
from tests.fuzz import HARNESSES, model_output, params


@pytest.mark.parametrize("name", HARNESSES)
def test_a_harness_passes_on_its_seeds_whole_and_cut(name, request):
    harness = importlib.import_module(f"tests.fuzz.{name}")
    request.addfinalizer(getattr(harness, "close", lambda: None))
    seeds = list(harness.seeds())
    assert seeds
    for seed in seeds:
        harness.check(seed)
        harness.check(seed[: len(seed) // 2])


@pytest.mark.parametrize("harness", [model_output, params])
def test_a_harness_notices_a_grant_with_other_params_than_were_sent(harness, monkeypatch):
    parse = tool_calls._parse
    monkeypatch.setattr(tool_calls, "_parse", lambda *given: parse(*given) | {"i32": 5})
    with pytest.raises(AssertionError):
        harness.check(next(harness.seeds()))
