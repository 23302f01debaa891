from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# The agent is this example's own code, so a plain temporary folder is safe enough.
config = define_config(name="Quickstart", sandbox=local_sandbox(isolated=False))
