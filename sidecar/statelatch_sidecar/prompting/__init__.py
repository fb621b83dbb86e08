"""Steering the model: prompts from state, and routes that spare a call to it."""
