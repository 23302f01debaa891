import json
import os

from evalyard import define_config

judge = None
if json.loads(os.environ.get("JOB", "{}")).get("judges"):
    url = os.environ["MOCK_BASE_URL"]
    judge = {"model": "mock", "base_url": url, "api_key_env": "MOCK_API_KEY"}
config = define_config(judge=judge, pricing={"mock": {"input_per_mtok": 1, "output_per_mtok": 5}})
