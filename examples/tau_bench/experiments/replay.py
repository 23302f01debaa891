from recordings import TRIALS
from replayer import replayer

from evalyard import define_experiment

experiment = define_experiment(agent=replayer, model="gpt-4o", runs=TRIALS)
