"""What each command works out when it starts, and hundreds of calls in one process would repeat."""

from collections import deque
from functools import cache

import pytest


@pytest.fixture(scope="session", autouse=True)
def _reuse_between_commands():
    from typer import testing

    from joiner_cli import supply
    from joiner_cli.checks import overlays

    # Only a few, since each may have every type that EC2 sells.
    resolve, answers = supply.instance_types, deque(maxlen=8)

    def resolve_once(catalog, node_class, **options):
        asked = options, node_class, catalog
        found = next((types for earlier, types in answers if earlier == asked), None)
        if found is None:
            answers.append((asked, found := resolve(catalog, node_class, **options)))
        return list(found)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(testing, "_get_command", cache(testing._get_command))
        for module in (supply, overlays):
            patch.setattr(module, "instance_types", resolve_once)
        yield
