"""What to run next, given the results so far. Pure logic, so that simulations run this code."""
