from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuslice.model.quantity import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("6Gi", 6_442_450_944),
        ("1.5Mi", 1_572_864),
        ("6G", 6_000_000_000),
        ("2k", 2000),
        ("500m", Fraction(1, 2)),
        ("1n", Fraction(1, 1_000_000_000)),
        (".1", Fraction(1, 10)),
        ("+7.", 7),
        ("-1Ki", -1024),
        ("1E3", 1000),
        ("15e-1", Fraction(3, 2)),
        ("1E", 10**18),
        ("1Ei", 2**60),
    ],
)
def test_a_quantity_has_its_exact_value(text: str, value: Fraction) -> None:
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "Gi", "6GB", "6gi", "6 Gi", "1K", "1e", "1e3Mi", "1,5", "1_000", "1/2", "nan", "1\n", "٣", "1e99999"]
)
def test_anything_else_is_refused(text: str) -> None:
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


@given(st.integers(0, 10**20))
def test_every_spelling_of_an_amount_agrees(number: int) -> None:
    assert parse_quantity(f"{number}Gi") == parse_quantity(f"{number * 1024}Mi") == number << 30
    assert parse_quantity(f"{number}k") == parse_quantity(f"{number}e3") == parse_quantity(f"{number * 10**6}m")
