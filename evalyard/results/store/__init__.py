"""The store: a journal while a run lasts, then Parquet, read through DuckDB."""
