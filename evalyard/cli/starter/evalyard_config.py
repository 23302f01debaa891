from evalyard import define_config
from evalyard.sandboxes import local_sandbox

# A plain temporary folder is fine for the starter's own agent. For an agent that a model drives,
# use local_sandbox() or docker_sandbox().
config = define_config(sandbox=local_sandbox(isolated=False))
