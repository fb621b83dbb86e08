"""Drafting a policy from recorded conversations.

`corpus` keeps the conversations on disk and picks those to study. `failures` tells which calls
failed, `calls` parses them, and `structure` and `actions` find their types. `memory` holds what a
policy could remember of results, and what each call had been shown by then. `order`, `ids`,
`conditions`, `lists` and `suggestions` then try rules, which `evidence` accepts or drops. `draft`
runs all this, and `policy_text`, `result_types` and `scenarios` write the files.

No module knows a domain. A recorded value reaches a file only through `categories`, and a recorded
key only through `vocabulary`.
"""
