"""Picks values out of the XML that the services answer with."""

import html
import re


def elements(xml: str, name: str) -> list[str]:
    """What is inside each, as it is written. A parser would refuse the keys of some listings."""
    return re.findall(f"<{name}>(.*?)</{name}>", xml, re.DOTALL)


def element(xml: str, name: str) -> str:
    """The text of the first, or nothing."""
    return html.unescape(next(iter(elements(xml, name)), ""))
