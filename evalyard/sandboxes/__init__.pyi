from .local import local_sandbox as local_sandbox
