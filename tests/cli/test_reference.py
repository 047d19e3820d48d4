from tests.support.reference import PAGE, render


def test_the_reference_is_current():
    assert PAGE.read_text() == render(), "Run `python -m tests.support.reference`."
