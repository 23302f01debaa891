from problems import canonical

from evalyard import define_experiment

experiment = define_experiment(agent=canonical)
