"""The time and memory that `statelatch learn` takes on many conversations.

A JSON Lines file of conversations in OpenAI's chat format is repeated under other ids until there
are enough. `learn` then runs in a process of its own, its closing replay included.
"""

import argparse
import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "learning"


def write_copies(source: Path, target: Path, conversations: int) -> None:
    """Each copy gets its own call ids too, or the reader would join it to its original."""
    lines = source.read_text(encoding="utf-8").splitlines()
    with target.open("w", encoding="utf-8") as output:
        for number, line in enumerate(itertools.islice(itertools.cycle(lines), conversations)):
            conversation = json.loads(line) | {"id": f"copy-{number}"}
            for message in conversation["messages"]:
                for call in message.get("tool_calls") or ():
                    call["id"] += f"-{number}"
                if message.get("tool_call_id"):
                    message["tool_call_id"] += f"-{number}"
            print(json.dumps(conversation), file=output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=EXAMPLE / "conversations.jsonl")
    parser.add_argument("--conversations", type=int, default=10_000)
    options = parser.parse_args()
    tools = options.file.with_name("tools.json")
    with tempfile.TemporaryDirectory() as folder:
        copies = Path(folder) / "copies.jsonl"
        write_copies(options.file, copies, options.conversations)
        command = [sys.executable, "-m", "statelatch_sidecar", "learn", folder, str(copies)]
        command += ["--from", str(tools)] if tools.exists() else []
        start_s = time.monotonic()
        subprocess.run(command, check=True)
        wall_s, size_bytes = time.monotonic() - start_s, copies.stat().st_size
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"\n{options.conversations:,} conversations, {size_bytes / 1e6:,.0f} MB: {wall_s:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {peak_bytes / 1e6:,.0f} MB of memory"
    )


if __name__ == "__main__":
    main()
