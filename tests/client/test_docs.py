import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.policies import ORDERING
from tests.support.sidecars import spawned


@pytest.mark.parametrize("page", ["README.md", "docs/guides/client.md", "docs/guides/audit.md"])
def test_the_examples_in_the_manual_print_what_it_says(page, tmp_path):
    manual = (ROOT / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == manual.count("```python") > 0
    with spawned(ORDERING, tmp_path / "data") as sidecar:
        env = {**os.environ, "STATELATCH_SIDECAR": sidecar.address}
        if page == "docs/guides/audit.md":
            env["STATELATCH_TOKEN_FILE"] = str(sidecar.data / "admin.token")
        for code, output in examples:
            command = [sys.executable, "-c", code]
            assert subprocess.check_output(command, env=env, cwd=tmp_path, text=True) == output
