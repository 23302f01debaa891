import os

from shop import track_parcel

from evalyard import define_experiment
from evalyard.adapters import chat_agent

url = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
agent = chat_agent(url, api_key_env="OPENAI_API_KEY", tools=[track_parcel])

experiment = define_experiment(agent=agent, model="gpt-5.4-mini", evals=["parcel"])
