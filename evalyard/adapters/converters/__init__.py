"""Pure functions from the results of SDKs and frameworks to turns. None imports an SDK."""
