"""Each folder in tasks/ becomes an eval, such as terminal/count-errors."""

from evalyard.datasets import load_harbor_tasks

evals = load_harbor_tasks("tasks/")
