from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# For agents that work on files. It needs bubblewrap; docker_sandbox() is the other choice.
# An agent that calls a model from inside needs local_sandbox(network=True).
config = define_config(sandbox=local_sandbox())
