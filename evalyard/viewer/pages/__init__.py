"""What each screen shows. A function here gathers a `Page`, and a template draws it."""
