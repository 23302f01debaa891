from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# The agents need the network to reach their models.
config = define_config(name="Coding agents", sandbox=local_sandbox(network=True), timeout=600)
