"""Writing scenarios as YAML that reads back the same."""

import io
import json
import sys

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from statelatch_sidecar.domain.values import Json, json_text
from statelatch_sidecar.policy.document import Document
from statelatch_sidecar.workbench.scenarios import nodes


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def yaml_text(value: Json) -> str:
    """Whatever could act on a terminal is escaped."""
    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, output)
    return "".join(map(_escaped, output.getvalue()))


def _escaped(character: str) -> str:
    """Text that is not printable is in double quotes, where this escape is valid."""
    return character if character == "\n" or character.isprintable() else f"\\U{ord(character):08X}"


def readable(text: str | None) -> Json:
    """A valid JSON object as a mapping, if a scenario would send that as the same; else as text."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return text
    document = Document("", yaml_text(value))
    same = json_text(nodes.data(document.root)) == json_text(value) and not document.problems
    return value if same and isinstance(value, dict) else text
