from problems import empty

from evalyard import define_experiment

experiment = define_experiment(agent=empty)
