"""One module for each wire format that a scripted model speaks."""
