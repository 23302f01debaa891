"""Evaluate AI agents: attempts run as Prefect tasks, and results land in Parquet."""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
