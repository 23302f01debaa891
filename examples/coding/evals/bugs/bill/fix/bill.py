def split(cents, people):
    """Shares that add up to `cents` and differ by a cent at most, the larger ones first."""
    share, left = divmod(cents, people)
    return [share + 1] * left + [share] * (people - left)
