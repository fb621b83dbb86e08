"""What the tests share: policies, a scripted session on the engine, and real sidecars."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
