"""What each command works out when it starts, and hundreds of calls in one process would repeat."""

from functools import cache, lru_cache

import pytest


@pytest.fixture(scope="session", autouse=True)
def _reuse_between_commands():
    from typer import testing

    from joiner.catalog.catalog import bundled
    from joiner.catalog.resolve import instance_types
    from joiner_cli import supply

    # Only a few, since each list has every type that EC2 sells.
    @lru_cache(8)
    def place_for(_arguments):
        return []

    def types_once(catalog, node_class, **options):
        if catalog is not bundled():
            return instance_types(catalog, node_class, **options)
        found = place_for(repr((node_class, options)))
        if not found:
            found += instance_types(catalog, node_class, **options)
        return list(found)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(testing, "_get_command", cache(testing._get_command))
        patch.setattr(supply, "instance_types", types_once)
        yield
