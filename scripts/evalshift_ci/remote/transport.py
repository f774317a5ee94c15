"""One JSON request, with a deadline and bounded retries. A token goes only to its own origin."""

import http.client
import ipaddress
import json
import math
import re
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.message import Message
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.parse import urljoin, urlsplit

from evalshift_ci.fields import Fields

ATTEMPT_SECONDS = 30.0
REQUEST_SECONDS = 90.0
BACKOFF_SECONDS = (0.5, 1.0, 2.0)
RATE_LIMIT_SECONDS = 60.0
MAX_REPLY_BYTES = 32 << 20
MAX_REDIRECTS = 3
MAX_PAGES = 200
GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

_NEXT_PAGE = re.compile(r'<([^>]+)>[^,]*rel="next"')


class RequestError(Exception):
    """No usable answer. `status` is 0 unless the server refused with an HTTP error."""

    def __init__(self, reason: str, status: int = 0, body: object = None) -> None:
        super().__init__(reason)
        self.status = status
        self.body = Fields(body)

    @property
    def said(self) -> str:
        """The server's own explanation, in hosted EvalShift's or GitHub's envelope."""
        body = self.body
        return body["error"].text("message") or body.text("detail") or body.text("message")

    @property
    def may_have_landed(self) -> bool:
        return not 400 <= self.status < 500


class _Transient(RequestError):
    """The connection failed, which another attempt may not."""


@dataclass(frozen=True)
class _Reply:
    status: int
    headers: Message
    content: bytes

    def json(self) -> object:
        try:
            return json.loads(self.content)
        except ValueError, RecursionError:
            return None

    def error(self) -> RequestError:
        return RequestError(f"HTTP {self.status}", self.status, self.json())

    def total(self, body: Fields) -> int:
        """A paged list's length. Gitea's `total_count` can be that of the one page."""
        with suppress(ValueError):
            return int(self.headers.get("X-Total-Count", ""))
        return body.count("total_count") or 0

    def retry_after(self) -> float | None:
        """Seconds that the server asked us to wait, if it did."""
        if after := self.headers.get("Retry-After", "").strip():
            return retry_after(after)
        with suppress(ValueError, OverflowError):
            if self.headers.get("X-RateLimit-Remaining", "0") == "0":
                return int(self.headers.get("X-RateLimit-Reset", "")) - time.time()
        return None

    def rate_limited(self) -> bool:
        if self.status != 403:
            return self.status == 429
        return self.retry_after() is not None or b"rate limit" in self.content.lower()


def retry_after(header: str) -> float | None:
    """The seconds to wait, from a number or a date."""
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d+(\.\d+)?", header):
            return float(header)
        return parsedate_to_datetime(header).timestamp() - time.time()
    return None


def origin(url: str) -> tuple[str, str, int] | None:
    """Scheme, host and port of an http(s) URL; None for anything else."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 0)
    except ValueError:
        return None
    usable = parts.scheme in ("http", "https") and "@" not in parts.netloc
    if not usable or not parts.hostname or re.search(r"[\x00-\x20\x7f\\]", url):
        return None
    return parts.scheme, parts.hostname, port


def is_on_runner(hostname: str) -> bool:
    """Loopback, or a name that only the job's own network knows, as a service container's."""
    try:
        address = ipaddress.ip_address(hostname)
    except ValueError:
        return "." not in hostname or hostname.endswith((".localhost", ".docker.internal"))
    is_docker = address in ipaddress.ip_network("172.17.0.0/16")
    return address.is_loopback or address.is_unspecified or is_docker


@dataclass(frozen=True)
class Api:
    base_url: str
    token: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict)
    deadline: float = math.inf

    def within(self, seconds: float) -> Api:
        """The same API, where all requests together end within `seconds` from now."""
        return replace(self, deadline=min(self.deadline, time.monotonic() + seconds))

    def get(self, path: str) -> Fields:
        """A JSON object, from a path below the base or a URL on its origin."""
        value = self._request("GET", path).json()
        if not isinstance(value, dict):
            raise RequestError("the reply is not a JSON object")
        return Fields(value)

    def pages(self, path: str, key: str = "", most: int = 0) -> Iterator[Fields]:
        """Every item of a paged list, or of its first `most` pages: under `key`, or the reply."""
        first, seen = path, 0
        for page in range(2, MAX_PAGES + 2):
            reply = self._request("GET", path)
            whole = reply.json()
            items = Fields(whole).values.get(key, 0) if key else whole
            items = [] if key and items is None else items  # Gitea's empty list
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise RequestError("the reply is not a JSON list of objects")
            yield from map(Fields, items)
            seen += len(items)
            if page - 1 == most:
                return
            if following := _NEXT_PAGE.search(reply.headers.get("Link", "")):
                path = _resolve(self._url(path), following[1])
            elif key and items and seen < reply.total(Fields(whole)):
                path = f"{first}&page={page}"  # Gitea sends short pages and no link
            else:
                return
        raise RequestError(f"the list has more than {MAX_PAGES} pages")

    def send(self, method: str, path: str, body: object = None, *, once: bool = False) -> Fields:
        """With `once`, a request that may have landed is not sent again."""
        reply = self._request(method, path, body, once)
        value = reply.json()
        if reply.content and not isinstance(value, dict):
            raise RequestError("the reply is not a JSON object")
        return Fields(value)

    def _url(self, path: str) -> str:
        return path if re.match(r"\w+://", path) else f"{self.base_url}/{path.lstrip('/')}"

    def _request(self, method: str, path: str, body: object = None, once: bool = False) -> _Reply:
        deadline = self.within(REQUEST_SECONDS).deadline
        backoffs = iter(BACKOFF_SECONDS)
        while True:
            wait: float | None = None
            try:
                reply = self._follow(method, self._url(path), body, deadline)
            except _Transient as transient:
                error: RequestError = transient
            else:
                if reply.status < 300:
                    return reply
                error, wait = reply.error(), reply.retry_after()
                if reply.rate_limited():
                    wait = RATE_LIMIT_SECONDS if wait is None else wait
                elif reply.status < 500:
                    raise error
            backoff = next(backoffs, math.inf)
            wait = max(backoff, wait or 0)
            if (once and error.may_have_landed) or time.monotonic() + wait >= deadline:
                raise error
            time.sleep(wait)

    def _follow(self, method: str, url: str, body: object, deadline: float) -> _Reply:
        headers = {"Accept": "application/json", "User-Agent": "evalshift-action", **self.headers}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        data = None
        if body is not None:
            data = json.dumps(body).encode()
            headers["Content-Type"] = "application/json"
        for _ in range(MAX_REDIRECTS + 1):
            if origin(url) is None or origin(url) != origin(self.base_url):
                raise RequestError(f"refused to follow a link that leaves {self.base_url}")
            request = urllib.request.Request(url, data, headers, method=method)
            reply = _exchange(request, min(ATTEMPT_SECONDS, deadline - time.monotonic()))
            if reply.status not in (301, 302, 307, 308):
                return reply
            url = _resolve(url, reply.headers.get("Location", ""))
        raise RequestError("too many redirects")


def _resolve(base: str, link: str) -> str:
    try:
        return urljoin(base, link)
    except ValueError:
        raise RequestError("the reply has a malformed link") from None


@cache
def _opener() -> urllib.request.OpenerDirector:
    """urllib without its redirect, error and `file:` handlers."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler())
    return opener


def _exchange(request: urllib.request.Request, seconds: float) -> _Reply:
    """A socket's timeout restarts with each byte, so the wait is timed from another thread."""
    if seconds <= 0:
        raise RequestError("timed out")
    outcome: Future[_Reply] = Future()

    def talk() -> None:
        try:
            with _opener().open(request, timeout=seconds) as response:
                content = response.read(MAX_REPLY_BYTES + 1)
                if len(content) > MAX_REPLY_BYTES:
                    raise RequestError(f"the reply is over {MAX_REPLY_BYTES >> 20} MiB")
                if response.length:
                    raise http.client.IncompleteRead(content, response.length)
                outcome.set_result(_Reply(response.status, response.headers, content))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=talk, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise _Transient("timed out") from None
    except http.client.HTTPException as error:
        raise _Transient(f"the reply was cut short or garbled ({type(error).__name__})") from None
    except OSError as error:
        raise _Transient(str(getattr(error, "reason", error))) from None
    except ValueError:  # its message can quote a header, and so the token
        raise RequestError("the URL or a header has characters that HTTP cannot carry") from None
