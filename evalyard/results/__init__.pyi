from .analysis.comparison import compare as compare
from .analysis.comparison import compare_runs as compare_runs
from .analysis.summary import summarise as summarise
from .analysis.trends import trend as trend
from .store.reader import Results as Results
from .store.reader import open_results as open_results
