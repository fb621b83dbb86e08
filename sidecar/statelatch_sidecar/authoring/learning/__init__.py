"""Drafting a policy from recorded conversations.

1. `corpus` keeps the conversations on disk, and picks a sample.
2. `failures` tells which calls failed, and `calls` parses them.
3. `structure`, `param_schemas` and `actions` find the types of params and results.
4. `memory` finds what a policy could remember of results, and what each call had been shown.
5. `order`, `ids`, `conditions`, `lists` and `suggestions` try rules, and `evidence` judges them.
6. `policy_text`, `result_types` and `scenarios` write the files, and `stops` tries the policy.

`draft` runs steps 2 to 5. No module knows a domain. A recorded value reaches a file only through
`categories`, and a recorded key only through `vocabulary`.
"""
