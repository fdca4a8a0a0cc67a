"""The errors that the endpoint answers itself, in the shape of OpenAI's."""

from collections.abc import Mapping

from aiohttp import web

from workerpool.api.schema import Json

RETRY_AFTER_SECONDS = 5
HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    415: {"Accept-Encoding": "identity"},
    503: {"Retry-After": str(RETRY_AFTER_SECONDS)},
}


class Refusal(Exception):
    """`code` is also the `reason` in the metrics, so it is always a constant."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self._headers = headers or HEADERS.get(status)

    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        if self.status == 429:
            kind = "rate_limit_error"
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self, path: str) -> web.Response:
        body = self.body()
        if path.startswith("/v1/messages"):  # Anthropic's errors are the same but for this.
            body["type"] = "error"
        return web.json_response(body, status=self.status, headers=self._headers)
