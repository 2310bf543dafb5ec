"""Where a bucket of S3 is: its URL, and its region as its name or an answer tells it."""

import ipaddress
import re
from urllib.parse import urlsplit

from shardkeep._storage.cloud.connections import StatusError

# The name of a directory bucket (S3 Express) ends in the id of its zone, such as "usw2-az1".
_DIRECTORY_BUCKET = re.compile(r".+--([a-z0-9-]+?)--xa?-s3")
_ZONE = re.compile(r"([a-z]{2})([ns][ew]?|[ewc])(\d+)-.+")
_DIRECTIONS = {"n": "north", "s": "south", "e": "east", "w": "west", "c": "central"}
# In an element, or in the message with which S3 turns away a request for an opt-in region.
_NAMED_REGION = re.compile(r"<Region>([\w-]+)<|The (?!unspecified)([\w-]+) location constraint")


def zone_of(bucket: str) -> str | None:
    """None unless it is a directory bucket."""
    found = _DIRECTORY_BUCKET.fullmatch(bucket)
    return found[1] if found else None


def region_of_zone(zone: str) -> str | None:
    found = _ZONE.fullmatch(zone)
    if not found:
        return None
    return f"{found[1]}-{''.join(_DIRECTIONS[letter] for letter in found[2])}-{found[3]}"


def region_in_text(text: str) -> str | None:
    found = _NAMED_REGION.search(text)
    return found[1] or found[2] if found else None


def region_in_refusal(refusal: StatusError) -> str | None:
    region = refusal.headers.get("x-amz-bucket-region", "")
    return region if re.fullmatch(r"[\w-]+", region) else region_in_text(refusal.text)


def amazon_url(bucket: str, region: str, *, virtual_hosted: bool, express: bool) -> str:
    domain = f"{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"
    if express:
        return f"https://{bucket}.s3express-{zone_of(bucket)}.{domain}"
    return f"https://{bucket}.s3.{domain}" if virtual_hosted else f"https://s3.{domain}/{bucket}"


def custom_url(bucket: str, endpoint: str, *, virtual_hosted: bool) -> str:
    """A virtual-hosted endpoint may be the service's, as for `aws`, or the bucket's own."""
    if not virtual_hosted:
        return f"{endpoint}/{bucket}"
    if _may_be_own_endpoint(bucket, endpoint):
        return endpoint
    url = urlsplit(endpoint)
    login, at, address = url.netloc.rpartition("@")
    return f"{url.scheme}://{login}{at}{bucket}.{address}"


def can_prefix_host(bucket: str, endpoint: str | None) -> bool:
    """Whether a profile's `addressing_style = virtual`, which is for all buckets, suits this."""
    # A wildcard certificate covers only one label.
    return "." not in bucket and not (endpoint and _may_be_own_endpoint(bucket, endpoint))


def _may_be_own_endpoint(bucket: str, endpoint: str) -> bool:
    url = urlsplit(endpoint)
    host = url.hostname or ""
    return f"{host}.".startswith(f"{bucket.lower()}.") or bool(url.path) or _is_number(host)


def _is_number(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
