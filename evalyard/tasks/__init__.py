"""One attempt: its phases as plain coroutines, and the Prefect task around them."""
