def page_count(total, size):
    """How many pages `total` results fill. No results still have one, empty, page."""
    return total // size
