from wattflower.reporting.formatting import format_quantity, format_si


def test_quantities_are_scaled_to_their_units():
    joules = [format_si(value, "J") for value in (0, 0.0123, 999.6, 212_452.4)]
    assert joules == ["0 J", "12.3 mJ", "1 kJ", "212 kJ"]
    assert [format_quantity(s, "s") for s in (40.54, 1500, 86_400)] == [
        "40.5 s",
        "25.0 min",
        "24.0 h",
    ]
    assert [format_quantity(1234, "J", 56), format_quantity(0.972, "%", 0.004)] == [
        "1.23 ± 0.06 kJ",
        "97.2 ± 0.4%",
    ]
