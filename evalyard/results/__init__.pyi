from .reader import open_results as open_results
