"""The experiment flow, and the Prefect server and deployments around it."""
