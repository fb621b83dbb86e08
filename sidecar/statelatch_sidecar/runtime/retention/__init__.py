"""What leaves the ledger: old bodies, finished sessions, and a person who asks to be forgotten."""
