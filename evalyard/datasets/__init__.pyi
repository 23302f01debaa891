from .rows import load_rows as load_rows
