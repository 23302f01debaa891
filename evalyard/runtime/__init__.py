"""What code that users call must know about this process without being told."""
