from evalyard import define_experiment
from evalyard.adapters import codex_agent

experiment = define_experiment(
    agent=codex_agent(skills=["skills/changelog"]),
    model="gpt-5.5",
    runs=3,
)
