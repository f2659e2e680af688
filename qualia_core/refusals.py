"""The ways in which a request is turned down. HTTP and the ROS services share their codes."""

from qualia_core.errors import QualiaError


class RefusedError(QualiaError):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


NOT_FOUND, CONFLICT, TOO_LARGE, INVALID, TOO_MANY, UNAVAILABLE = 404, 409, 413, 422, 429, 503
TOO_LATE = "the request has expired"
