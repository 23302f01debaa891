from .comparison import compare as compare
from .comparison import compare_runs as compare_runs
from .reader import Results as Results
from .reader import open_results as open_results
from .summary import summarise as summarise
from .trends import trend as trend
