import json
import os

from evalyard import define_experiment
from evalyard.adapters import chat_agent


async def search(query: str) -> str:
    """Searches."""
    return os.urandom(2500).hex()


tools = [search] if json.loads(os.environ["JOB"])["tools"] else []
agent = chat_agent(os.environ["MOCK_BASE_URL"], tools=tools)
experiment = define_experiment(agent=agent, model="mock")
