"""The names that a policy may give the action of a tool.

An action's name has fewer characters to choose from than a tool's, so `a/b` and `a_b` have the same
plain name. Their qualified names differ, and depend on no other tool.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

from statelatch_sidecar.domain.commands import USER_MESSAGE
from statelatch_sidecar.policy import mcp_lookups
from statelatch_sidecar.policy.model import WRITER_WORDS

_RESERVED = (*WRITER_WORDS, USER_MESSAGE, *mcp_lookups.ACTIONS)
_NAME_CHARACTERS = 128
_SUFFIX_DIGITS = 7
_STEM_CHARACTERS = _NAME_CHARACTERS - 1 - _SUFFIX_DIGITS


def plain_name(tool: str) -> str:
    """Return the tool's own name if an action may have it, or else the nearest valid name."""
    name = re.sub(r"[^\w.-]", "_", tool, flags=re.ASCII)[:_NAME_CHARACTERS]
    if name in _RESERVED or not re.match("[A-Za-z_]", name):
        name = f"tool_{name}"
    return tool if name == tool else name[:_STEM_CHARACTERS]


def qualified_name(tool: str) -> str:
    """Return the plain name with a digest of the tool's own name appended."""
    digest = hashlib.sha256(tool.encode(errors="surrogatepass")).hexdigest()
    return f"{plain_name(tool)[:_STEM_CHARACTERS]}_{digest[:_SUFFIX_DIGITS]}"


def prefixed_name(server: str, tool: str) -> str:
    """Return the name of a tool whose own name another server's tool has too."""
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__{tool}"


def action_names(tools: Collection[str]) -> dict[str, str]:
    """Return an action name for each tool. A tool whose name is valid keeps it."""
    plain = {tool: plain_name(tool) for tool in tools}
    uses = Counter(plain.values())
    return {
        tool: name if name == tool or uses[name] == 1 else qualified_name(tool)
        for tool, name in plain.items()
    }
