"""What changed in a workdir, from checkpoints to patches."""
