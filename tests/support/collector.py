"""When the suite collects Python's garbage."""

import gc

import pytest


def pytest_collection_finish():
    # What has been imported and collected stays to the end, so no later collection need look at it.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    result = yield
    # What a test leaves is cheapest to free while it is still in the processor's cache.
    gc.collect(0)
    return result
