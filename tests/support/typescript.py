"""The TypeScript client, built from the working tree."""

from tests.support import ROOT
from tests.support.npm import made


def built():
    """Build the package if its source has changed, and return its folder."""
    return made("typescript", ROOT / "clients" / "typescript")
