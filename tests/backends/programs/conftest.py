from tests.support.programs import programs, seat  # noqa: F401
