"""What an eval's author touches: the definitions, `t` and its sessions."""
