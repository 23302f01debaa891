"""A read-only site over the store."""
