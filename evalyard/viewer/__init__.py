"""A read-only site over the store, served on loopback or exported as files."""
