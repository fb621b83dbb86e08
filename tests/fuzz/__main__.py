"""Fuzz one parser with atheris. Any other option goes to libFuzzer."""

import argparse
import hashlib
import importlib
import sys
from pathlib import Path

import atheris

from tests.fuzz import HARNESSES

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("harness", choices=HARNESSES)
parser.add_argument("--seconds", type=int, default=180)
options, others = parser.parse_known_args()

with atheris.instrument_imports(include=["statelatch_sidecar"]):
    harness = importlib.import_module(f"tests.fuzz.{options.harness}")

# The corpus grows from run to run, and an input that fails is saved beside it.
corpus = Path(".fuzz", options.harness)
corpus.mkdir(parents=True, exist_ok=True)
for seed in harness.seeds():
    (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
words = corpus.with_suffix(".dict")
escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in harness.WORDS)
words.write_text("".join(f'"{word}"\n' for word in escaped))


def mutate(data, most_bytes, seed):
    if seed % 4 and hasattr(harness, "mutate"):
        return harness.mutate(data, seed)[:most_bytes]
    return atheris.Mutate(data, most_bytes)


flags = [f"-max_total_time={options.seconds}", "-timeout=20", "-print_final_stats=1"]
flags += [f"-artifact_prefix={corpus}-", f"-dict={words}"]
atheris.Setup([sys.argv[0], str(corpus), *flags, *others], harness.check, custom_mutator=mutate)
atheris.Fuzz()
