"""Writing YAML that reads back the same, and that cannot act on a terminal."""

import io
import sys

from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from statelatch_sidecar.domain.values import Json


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> ScalarNode:
        # Only double quotes keep every line break and control character as it is.
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)


def yaml_text(value: Json, *, compact: bool = False) -> str:
    """With `compact`, a list or mapping that holds no other stands on one line."""
    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = None if compact else False
    # Folding a long line can change the spaces in it.
    yaml.width = sys.maxsize
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, output)
    return "".join(map(_escaped, output.getvalue()))


def _escaped(character: str) -> str:
    """Text that is not printable is in double quotes, where this escape is valid."""
    return character if character == "\n" or character.isprintable() else f"\\U{ord(character):08X}"
