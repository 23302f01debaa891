"""An experiment spread over processes or machines: each shard runs the same loop on its evals."""
