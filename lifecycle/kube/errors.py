"""How a call to the API server fails."""

import msgspec

from lifecycle.model.errors import NodelifeError


class Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class Details(msgspec.Struct, rename="camel"):
    retry_after_seconds: int | None = None
    causes: tuple[Cause, ...] = ()


class Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: Details = msgspec.field(default_factory=Details)


_BY_OUR_POLICY = "denied request: nodelife: "  # what follows names the cause and the fix
_FIXES = {
    401: ". Renew the credentials in the kubeconfig",
    403: ". Grant that permission; `nodelife install --dry-run` prints the roles",
}


class ApiError(NodelifeError):
    """The server answered, and said no."""

    def __init__(self, method: str, path: str, code: int | None, body: bytes, retry_after: int | None) -> None:
        try:
            status = msgspec.json.decode(body, type=Status)
        except msgspec.DecodeError:  # throttling and proxies answer in plain text
            status = Status(message=body[:300].decode(errors="replace"))
        self.code = code or status.code
        self.reason = status.reason
        self.message = " ".join(status.message.split())
        self.causes = status.details.causes
        self.retry_after = retry_after
        if method == "WATCH":  # an error in the stream has no headers
            self.retry_after = status.details.retry_after_seconds
        said = f"the API server refused {method} {path} ({self.code}): {self.message}{_FIXES.get(self.code, '')}"
        super().__init__(self.message.partition(_BY_OUR_POLICY)[2] or said)

    @property
    def is_busy(self) -> bool:
        """The server, or something behind it, is in trouble, and may well accept the same request later."""
        return self.code == 429 or self.code >= 500


def seconds_to_wait(error: Exception, least: float) -> float:
    """Before asking again. As in client-go, a server can ask for more."""
    return max(least, min(error.retry_after or 0, 60)) if isinstance(error, ApiError) else least


class UnreachableError(NodelifeError):
    """No answer came, so a write may or may not have happened."""

    def __init__(self, host: str, cause: str) -> None:
        super().__init__(f"cannot reach the API server at {host}: {cause}. Check the network and the kubeconfig")
