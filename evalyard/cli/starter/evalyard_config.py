from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# For agents that work on files. It needs bubblewrap; docker_sandbox() is the other choice.
# It has no network: coding agents reach their models through the gateway on this host.
config = define_config(sandbox=local_sandbox())
