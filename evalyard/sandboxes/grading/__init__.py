"""Running hidden tests in a sandbox that an agent has worked in."""
