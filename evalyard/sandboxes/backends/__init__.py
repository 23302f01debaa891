"""The built-in backends: local, Docker and the hosted providers."""
