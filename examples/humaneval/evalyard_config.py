from evalyard import define_config
from evalyard.sandboxes import local_sandbox

config = define_config(name="HumanEval", sandbox=local_sandbox(), timeout=120)
