"""Experiments as Prefect deployments."""
