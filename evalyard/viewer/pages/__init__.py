"""What each screen shows. A function here gathers a `Page`, and the template of its name draws it."""
