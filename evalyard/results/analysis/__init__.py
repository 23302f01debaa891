"""What can be concluded from stored runs: rates, tests and history."""
