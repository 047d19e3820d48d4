"""How an error crosses HTTP and becomes the same error again."""

from cortexfs.errors import ConflictError, CortexError, Exit, NotFoundError
from cortexfs.home.model import Shape

_STATUS: dict[type[CortexError], int] = {NotFoundError: 404, ConflictError: 409}


class FailureDetail(Shape, frozen=True):
    message: str
    reason: str
    exit_code: int


class Failure(Shape, frozen=True):
    error: FailureDetail

    @classmethod
    def of(cls, error: CortexError) -> "Failure":
        return cls(FailureDetail(str(error), error.reason, error.exit_code))

    @classmethod
    def saying(cls, message: str) -> "Failure":
        return cls.of(CortexError(message))

    def to_error(self, status: int) -> CortexError:
        kind = next((kind for kind, code in _STATUS.items() if code == status), CortexError)
        error = kind(self.error.message)
        error.reason, error.exit_code = self.error.reason, Exit(self.error.exit_code)
        return error


def status_of(error: CortexError) -> int:
    general = 500 if error.exit_code == Exit.RECORDING else 400
    return next((code for kind, code in _STATUS.items() if isinstance(error, kind)), general)
