"""From evidence to assertion results, costs and an outcome."""
