"""What a change of policy does to calls that were already made."""
