"""OTLP traces from agents, for the waterfall."""
