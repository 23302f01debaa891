"""Records the model calls of an attempt, and answers from them in place of the provider."""
