"""Evalyard's own Prefect server: kept between runs, on loopback, behind a password."""
