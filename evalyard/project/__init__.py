"""A user's folder, discovered and resolved once into a plan."""
