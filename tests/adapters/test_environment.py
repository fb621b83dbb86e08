"""The suite runs where an agent does: beside the frameworks, with the client and no sidecar."""

import tomllib
from importlib.metadata import distributions, version

from packaging.requirements import Requirement

from tests.adapters.sidecar import ROOT


def extras(pyproject):
    return tomllib.loads((ROOT / pyproject).read_text())["project"]["optional-dependencies"]


def test_the_client_is_installed_without_the_sidecar():
    ours = {each.name for each in distributions() if each.name.startswith("statelatch")}
    assert ours == {"statelatch-client"}


def test_each_extra_admits_the_release_that_is_tested():
    for extra, requirements in extras("clients/python/pyproject.toml").items():
        assert extras("pyproject.toml")[extra] == requirements
        for requirement in map(Requirement, requirements):
            assert version(requirement.name) in requirement.specifier
