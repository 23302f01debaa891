"""Every use of Prefect's internals. `tests/prefect_internals` checks what each one assumes."""
