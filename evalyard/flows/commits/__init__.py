"""Runs today's evals against the agent as it was at another commit."""
