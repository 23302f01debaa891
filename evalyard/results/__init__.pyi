from .reader import open_results as open_results
from .reader import Results as Results
