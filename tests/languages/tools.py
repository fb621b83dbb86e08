"""Other languages' toolchains, and the manual's code blocks."""

import os
import re
import shutil
import subprocess

from tests.support import ROOT
from tests.support.lacking import lacking

POLICY = ROOT / "tests" / "languages" / "policy.yaml"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"`{program}` is not installed")


def run(*command, cwd=ROOT, env=None):
    done = subprocess.run(
        command, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shell(script, cwd=ROOT, env=None):
    return run("bash", "-euo", "pipefail", "-c", script, cwd=cwd, env=env)


def blocks(page, heading):
    """The text of each code block in one section of a page of the manual."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = re.split(r"\n##+ ", text.partition(f"## {heading}\n")[2])[0]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def check_quick_start(heading, source, sidecar, env=None):
    """The section's first block is code from `source`, and its second runs that."""
    excerpt, command, *_ = blocks("guides/languages.md", heading)
    assert excerpt in (ROOT / source).read_text(encoding="utf-8")
    printed = shell(command, env={"STATELATCH_SIDECAR": sidecar.address, **(env or {})})
    assert [printed] == blocks("guides/languages.md", "The example"), printed
