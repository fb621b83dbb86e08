"""Python before 3.11.5 matches a possessive group wrongly: it keeps a failed repetition's text."""

import re

from tests.support import ROOT

POSSESSIVE_GROUP = re.compile(r"\((?!\?>)[^()\n]+\)(?:[*+?]|\{[0-9,]+\})\+")


def test_no_regular_expression_has_a_possessive_group_that_is_not_atomic():
    """Write `(?>x)*+` for `(?:x)*+`."""
    sources = [*(ROOT / "sidecar").rglob("*.py"), *(ROOT / "clients" / "python").rglob("*.py")]
    written = [path for path in sources if "_pb2" not in path.name]
    assert len(written) > 100
    assert [path for path in written if POSSESSIVE_GROUP.search(path.read_text("utf-8"))] == []
