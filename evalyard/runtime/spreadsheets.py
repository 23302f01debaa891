"""Text from users and agents stays text in a spreadsheet."""

_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def as_cell(text: str) -> str:
    """Text that a spreadsheet would take for a formula gets a `'` before it."""
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
