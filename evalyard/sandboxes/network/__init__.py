"""The only ways out of a sandbox that has no network: ports that this host serves."""
