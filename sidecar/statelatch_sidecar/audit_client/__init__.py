"""The ledger as a client of the API reads it. The commands and the console share this."""
