from workerpool.controller.handlers import HANDLER_OF
from workerpool.plan import pool  # noqa: F401 (It imports every request that a pass can make.)
from workerpool.plan.core.observed.snapshot import Request


def test_every_request_has_a_handler():
    assert set(Request.__subclasses__()) == HANDLER_OF.keys()
