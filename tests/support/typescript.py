"""The TypeScript client, built from the working tree."""

import functools
import shutil
import subprocess
from pathlib import Path

from tests.support.lacking import lacking

ROOT = Path(__file__).parents[2]


@functools.cache
def built():
    """Build the package if its source has changed, and return its folder."""
    for program in ("node", "npm", "make"):
        if not shutil.which(program):
            lacking(f"`{program}` is not installed")
    done = subprocess.run(["make", "typescript"], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return ROOT / "clients" / "typescript"
