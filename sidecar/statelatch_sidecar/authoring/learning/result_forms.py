"""Tests that tell a result from an error, so that an error is neither a bad result nor an id."""

import re

from statelatch_sidecar.authoring.learning.failures import FailureSigns
from statelatch_sidecar.authoring.learning.result_types import ResultTypes
from statelatch_sidecar.authoring.learning.structure import Kind
from statelatch_sidecar.authoring.learning.tools import Action

_WORD = r"^[^\s{]+$"
_LIST = r"(?s)^\s*\[[^A-Za-z](.*\])?\s*$"
_YAML_LIST = r"(?s)^\s*(- .*|\[[^A-Za-z](.*\])?\s*)$"
_OBJECT = r"(?s)^\s*\{.*\}\s*$"
_YAML_MAP = r"^\s*(\{|\S+:\s*\n)"


class ResultForms:
    """A let for each form of result."""

    def __init__(self, types: ResultTypes, signs: FailureSigns) -> None:
        self._types, self._signs = types, signs
        self.lets: dict[str, str] = {}

    def test_for(self, action: Action) -> str:
        """The name of the let that is true of the action's results."""
        structure, is_yaml = action.result, action.is_yaml
        if structure.kind is Kind.STRING:
            signs = f" && !({self._signs.expression})" if self._signs.expression else ""
            return self._let("id", _matches(_WORD) + signs, action)
        if structure.kind is Kind.LIST:
            return self._let("list", _matches(_YAML_LIST if is_yaml else _LIST), action)
        body = self._signs.error_body
        no_error = f" && !{self._let('error_body', _matches(body), action)}" if body else ""
        keys = "|".join(map(re.escape, self._types.anchors.get(structure, ())))
        keys = f"({keys})" if "|" in keys else keys
        if is_yaml:
            pattern = rf"(?m)^{keys}:|^\{{.*\W{keys}\W:" if keys else _YAML_MAP
            test = _matches(pattern) + no_error
        else:
            test = self._let("object", _matches(_OBJECT) + no_error, action)
            if not keys:
                return test
            test += " && " + _matches(rf'"{keys}"\s*:')
        return self._let(self._types.noun(structure) if keys else "map", test, action)

    def _let(self, noun: str, test: str, action: Action) -> str:
        name = f"is_{noun}"
        while self.lets.setdefault(name, test) != test:
            name += "_in_yaml" if action.is_yaml else "_in_json"
        return name


def _matches(pattern: str) -> str:
    return f"result_text.matches(r'{pattern}')"
