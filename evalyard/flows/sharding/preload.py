"""Imported once by the process that local shards are forked from."""

from evalyard.runtime.collector import paused_collector

with paused_collector():
    import prefect.main  # noqa: F401

    import evalyard.flows.sharding.local  # noqa: F401
