"""One attempt: the Prefect task, its four phases, and the limits that they run under."""
