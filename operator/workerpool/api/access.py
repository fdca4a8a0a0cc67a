"""Who may call a pool's engines, routers and session servers."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from workerpool.api.schema import Schema


def _check_cidr(text: str) -> str:
    try:
        ipaddress.ip_network(text)
    except ValueError:
        raise ValueError("must be an address, or a CIDR with no host bits set, such as 10.8.0.0/24") from None
    return text


Cidr = Annotated[str, Field(max_length=43, pattern=r"^[0-9a-fA-F.:]+(/[0-9]{1,3})?$"), AfterValidator(_check_cidr)]


class Access(Schema):
    """Who may call the engines, routers and session servers directly, besides the pool's own pods."""

    from_: Annotated[list[Cidr], Field(alias="from", max_length=256)] = []
    """Addresses and CIDRs that may use every route with no key, such as those of a trainer outside the pool."""
    open: StrictBool = False
    """Lets anyone use every route, and leaves the guard out of new pods. It is for a cluster that is closed in another
    way."""
