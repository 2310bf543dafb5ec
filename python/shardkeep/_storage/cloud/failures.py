"""The status and the reason of a failed request, which obstore gives only as text."""

import html
import re

from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    GenericError,
    PreconditionError,
    UnauthenticatedError,
)

from shardkeep._storage.cloud.service import CredentialsError
from shardkeep._storage.object_client import NO_ANSWER

# HTTP's Bad Request, which the core does not try again.
_REFUSED = 400
_STATUS = re.compile(r"Server returned non-2xx status code: (\d+)[^:]*")
# What the layers of obstore put before the reason, the request's URL above all.
_PREAMBLE = re.compile(
    r"^.*Error performing [A-Z]+ \S+ in \S+(, after .*?)? +- |^Generic \w+ error: "
)
_ROOT_CAUSE = re.compile(
    r'message: "(.+?)"|\b(TimedOut|IncompleteBody|InvalidCertificate|dns error)'
)
_BAD_NAME = re.compile("empty path segment|illegal character sequence")


def is_redirect(error: BaseError) -> bool:
    return "Received redirect without LOCATION" in str(error)


def is_bad_name(error: BaseException) -> bool:
    """Whether a listed object has a name that obstore cannot represent."""
    return _BAD_NAME.search(str(error)) is not None


def is_unreachable(error: BaseException) -> bool:
    return "ConnectionRefused" in str(error) or "dns error" in str(error)


def explain(error: BaseException) -> tuple[int, str, str]:
    if isinstance(error, CredentialsError):
        return 401, "", str(error)
    if type(error).__module__.startswith("botocore"):
        return _explain_botocore(error)
    text, _, debug = str(error).partition("\n\nDebug source:")
    if status := _STATUS.search(text):
        # The rest of an answer may repeat the request, with its keys.
        code, message = (_element(text[status.end() :], name) for name in ("Code", "Message"))
        return int(status[1]), code, ": ".join(filter(None, (f"HTTP {status[1]}", code, message)))
    if isinstance(error, AlreadyExistsError | PreconditionError):
        return 412, "", text
    reason = _PREAMBLE.sub("", text, count=1)
    if not isinstance(error, BaseError) or is_redirect(error) or is_bad_name(error):
        return _REFUSED, "", f"{type(error).__name__}: {reason}"
    if cause := _ROOT_CAUSE.search(debug):
        reason += f" ({cause[1] or cause[2]})"
    # The second is a failure to renew credentials that worked before.
    may_pass = isinstance(error, GenericError | UnauthenticatedError)
    return NO_ANSWER if may_pass and "InvalidCertificate" not in debug else _REFUSED, "", reason


def _element(xml: str, name: str) -> str:
    found = re.search(f"<{name}>(.*?)</{name}>", xml, re.DOTALL)
    return html.unescape(found[1]) if found else ""


def _explain_botocore(error: BaseException) -> tuple[int, str, str]:
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        answer = error.response
        code = answer["Error"].get("Code", "")
        return answer["ResponseMetadata"]["HTTPStatusCode"], code, str(error)
    lost = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)
    return (
        NO_ANSWER if lost and not isinstance(error, exceptions.SSLError) else _REFUSED,
        "",
        str(error),
    )
