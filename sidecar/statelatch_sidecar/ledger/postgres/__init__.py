"""The store of a fleet: one database, any number of sidecars, a few chains."""
