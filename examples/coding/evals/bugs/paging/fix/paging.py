def page_count(total, size):
    """How many pages `total` results fill. No results still have one, empty, page."""
    return max(1, (total + size - 1) // size)
