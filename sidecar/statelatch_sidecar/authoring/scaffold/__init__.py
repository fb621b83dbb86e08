"""The first files of a policy: blank, or from a list of tools."""
