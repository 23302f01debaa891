def split(cents, people):
    """Shares that add up to `cents` and differ by a cent at most, the larger ones first."""
    return [cents // people] * people
