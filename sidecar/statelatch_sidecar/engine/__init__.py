"""Pure decisions: a policy, the state, a command and the time in; records and a reply out."""
