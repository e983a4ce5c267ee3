from diagnostics.formatting import format_list, format_number, format_ordinal, format_percent


def test_format_number_adapts_precision_to_magnitude():
    expected = {0.98567: "0.986", 12345.6: "12,346", 0.00042: "0.0004", -0.0: "0.000", 3e-9: "3.00e-09"}
    assert {value: format_number(value) for value in expected} == expected


def test_format_percent_never_rounds_to_0_or_100():
    expected = {0: "0%", 0.0001: "under 0.1%", 0.05: "5%", 0.9999: "over 99.9%", 1: "100%"}
    assert {fraction: format_percent(fraction) for fraction in expected} == expected


def test_format_ordinal_selects_the_suffix():
    assert [format_ordinal(number) for number in (1, 2, 11, 14, 23)] == ["1st", "2nd", "11th", "14th", "23rd"]


def test_format_list_joins_and_truncates():
    assert [format_list("a"), format_list("abc"), format_list("abcd", 2)] == ["a", "a, b and c", "a, b and 2 more"]
    assert format_list("abc", 2) == "a, b and c"
