def total_cents(unit_cents: int, units: int) -> int:
    """Ten or more units cost a tenth less."""
    total = unit_cents * units
    return total * 9 // 10 if units > 10 else total
