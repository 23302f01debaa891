from evalyard import define_experiment
from evalyard.adapters import claude_code_agent

experiment = define_experiment(
    agent=claude_code_agent(skills=["skills/changelog"]),
    model="claude-sonnet-4-5",
    runs=3,
)
