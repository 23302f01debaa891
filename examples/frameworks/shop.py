"""The tools that every agent here is given."""


def track_parcel(order: int) -> str:
    """Finds an order's parcel."""
    return f"Order {order} arrives on Friday."


def refund(order: int) -> str:
    """Refunds an order."""
    return f"Order {order} is refunded."
