import json
import os

from evalyard import define_config

judge = {"model": "mock", "base_url": os.environ["MOCK_BASE_URL"], "api_key_env": "MOCK_API_KEY"}
judged = json.loads(os.environ["JOB"])["judges"]
config = define_config(
    judge=judge if judged else None, pricing={"mock": {"input_per_mtok": 1, "output_per_mtok": 5}}
)
