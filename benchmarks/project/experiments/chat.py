import os

from evalyard import define_experiment
from evalyard.adapters import chat_agent

experiment = define_experiment(agent=chat_agent(os.environ["MOCK_BASE_URL"]), model="mock")
