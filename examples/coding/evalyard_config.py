from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# The sandbox has no network and no key. The agents reach their models through the gateway.
config = define_config(name="Coding agents", sandbox=local_sandbox(), timeout=600)
