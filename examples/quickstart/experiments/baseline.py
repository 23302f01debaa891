from assistant import assistant

from evalyard import define_experiment

experiment = define_experiment(agent=assistant, description="The rule-based assistant.")
