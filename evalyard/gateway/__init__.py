"""Everything about a model call: wire formats, pacing, retries and metering."""
