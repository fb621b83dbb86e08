"""Fuzzing the parsers that the project wrote. `make fuzz` runs it.

A harness is a module with `seeds()`, `WORDS` for the fuzzer to insert, and `check(data)`, which
raises if the parser is wrong. It may have a `mutate(data, seed)` of its own.
"""

HARNESSES = ("model_output", "params", "transcripts", "policies", "cursors")
