"""The subcommands, by job. Each is a module with `add_arguments` and `run`."""

# A command's name is the last part of its module's.
_BY_JOB = {
    "Write a policy": {
        "init": "start a policy, blank or from a list of tools or an MCP server",
        "learn": "draft a policy from recorded conversations, or from a ledger",
        "pin": "show how MCP servers differ from a policy's pins, and accept that",
        "check": "report everything that is wrong with a policy",
        "test": "run a policy's scenarios, and report what they leave uncovered",
        "prove": "check a policy's properties over every path",
        "graph": "draw a policy's state machine, and list its entities",
        "schema": "print the JSON Schema of the policy file",
    },
    "Try a policy on real traffic": {
        "replay": "judge recorded conversations by a policy",
        "shadow": "sum up what shadow mode would have stopped",
        "scenario": "print a session as a scenario for `test`",
    },
    "Run": {
        "operating.serve": "run the sidecar",
        "gateway": "guard MCP servers, with no change to the agent",
        "operating.console": "serve the web console for reviewers and operators",
        "operating.token": "make a named token with roles",
        "operating.reload": "make a running sidecar read its policy again",
        "operating.migrate": "move a stopped sidecar's sessions to a policy, or show the plan",
    },
    "Answer reviews and holds": {
        "people.reviews": "list the reviews that wait for an answer",
        "people.approve": "approve a review",
        "people.reject": "reject a review",
        "people.claim": "claim the grant of an approved review",
        "people.withdraw": "end a review that is no longer wanted",
        "people.holds": "list the sessions that wait for a person",
        "people.release": "lift a hold",
        "people.resume": "let a paused agent act again",
    },
    "Inspect and correct sessions": {
        "people.sessions": "list sessions, the newest first",
        "people.get": "show an entity",
        "people.set": "write fields of an entity",
        "people.unlabel": "take labels off a session",
    },
    "Read the ledger": {
        "auditing.watch": "print records as they are written",
        "auditing.decisions": "list decisions by rule, action, verdict, subject and time",
        "auditing.search": "find ids by their start, and decisions by a searchable value",
        "auditing.show": "show a session, or a decision with all that led to it",
        "auditing.diff": "compare a session at two moments",
        "auditing.blame": "show who last wrote each field, and why",
        "auditing.export": "print records as JSON Lines",
        "auditing.scorecard": "list the lowest health scores of a day, and mail the list",
    },
    "Look after the ledger": {
        "auditing.verify": "check that the ledger is intact",
        "auditing.checkpoint": "sign the ledger as it stands, so that a rewrite shows",
        "operating.backup": "make a running sidecar back its ledger up",
        "operating.restore": "make a data folder of a backup",
        "operating.copy": "copy a SQLite ledger into PostgreSQL",
        "operating.erase": "remove one person's data from the ledger",
    },
}
MODULES = {
    path.rpartition(".")[2]: f"statelatch_sidecar.cli.{path}"
    for commands in _BY_JOB.values()
    for path in commands
}


def overview() -> str:
    """Return every command with its summary, under the name of its job."""
    lines = []
    for job, commands in _BY_JOB.items():
        lines += ["", f"{job}:"]
        lines += (f"  {path.rpartition('.')[2]:<12}{text}" for path, text in commands.items())
    return "\n".join(lines)
