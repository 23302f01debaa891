"""Agents that are programs in a sandbox: each is a command line and a pure parser."""
