from evalyard.sandboxes.lifecycle.cleanup import clear_up

__all__ = ["clear_up"]
