"""The status and the reason of a failed request, which obstore gives only as text."""

import re
import ssl

import urllib3
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    GenericError,
    PreconditionError,
)

from shardkeep._storage.cloud.connections import StatusError
from shardkeep._storage.cloud.service import CredentialsError, RenewalError
from shardkeep._storage.cloud.xml_text import element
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
_REDIRECT = "Received redirect without LOCATION"
_JSON_MESSAGE = re.compile(r'"message":\s*"(.*?)(?<!\\)"')
_TRUST = ". If its authority is a private one, give that as the option root_certificate"
_BAD_NAME = re.compile("empty path segment|illegal character sequence")


def answer_text(error: BaseException) -> str | None:
    """All that the service said, which may hold secrets. None if it did not answer."""
    if isinstance(error, StatusError):
        return error.text
    text = str(error)
    return text if _STATUS.search(text) or _REDIRECT in text else None


def is_bad_name(error: BaseException) -> bool:
    """Whether a listed object has a name that obstore cannot represent."""
    return _BAD_NAME.search(str(error)) is not None


def is_unreachable(error: BaseException) -> bool:
    return "ConnectionRefused" in str(error) or "dns error" in str(error)


def explain(error: BaseException) -> tuple[int, str, str]:
    if isinstance(error, CredentialsError):
        return 401, "", str(error)
    if isinstance(error, RenewalError):
        return NO_ANSWER, "", str(error)
    if isinstance(error, StatusError):
        return _explain_answer(error.status, error.text)
    if isinstance(error, urllib3.exceptions.HTTPError):
        untrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in error.args)
        return (_REFUSED, "", f"{error}{_TRUST}") if untrusted else (NO_ANSWER, "", str(error))
    text, _, debug = str(error).partition("\n\nDebug source:")
    if status := _STATUS.search(text):
        return _explain_answer(int(status[1]), text[status.end() :])
    if _REDIRECT in text:
        return 301, "", "HTTP 301: the bucket is elsewhere. Check the region and the endpoint"
    if isinstance(error, AlreadyExistsError | PreconditionError):
        return 412, "", text
    reason = _PREAMBLE.sub("", text, count=1)
    if not isinstance(error, BaseError) or is_bad_name(error):
        return _REFUSED, "", f"{type(error).__name__}: {reason}"
    if cause := _ROOT_CAUSE.search(debug):
        reason += f" ({cause[1] or cause[2]})"
    if "InvalidCertificate" in debug:
        return _REFUSED, "", f"{reason}{_TRUST}"
    return NO_ANSWER if isinstance(error, GenericError) else _REFUSED, "", reason


def _explain_answer(status: int, text: str) -> tuple[int, str, str]:
    # The rest of an answer may repeat the request, with its keys.
    code, message, details = (element(text, name) for name in ("Code", "Message", "Details"))
    if not message and (in_json := _JSON_MESSAGE.search(text)):
        message = in_json[1]
    words = (f"HTTP {status}" if status else "", code, message, details)
    return status, code, ": ".join(filter(None, words))
