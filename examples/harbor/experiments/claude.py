"""No sandbox is named here, because each Harbor task brings its own."""

from evalyard import define_experiment
from evalyard.adapters import claude_code_agent

experiment = define_experiment(agent=claude_code_agent())
