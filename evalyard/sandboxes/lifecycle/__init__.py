"""Preparing sandboxes, handing them out, and making sure that none is left."""
