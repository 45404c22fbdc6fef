"""How `make test` shares the suite among its workers: the longest work first, so that they end together.

A test in a sandbox spends much of its time waiting, and the others only compute. So the first worker begins with the
others, which keeps the cores busy and spares it a sandbox of its own. The rest join it when no sandbox test is left.
"""

from collections import Counter

import pytest
from xdist.scheduler import LoadFileScheduling

# Each of their tests is long, and shares nothing with the next but the sandbox. With its cost.
_BY_TEST = {
    "tests/faults/test_upgrade.py": 200,
    "tests/faults/test_kill_points.py": 150,
    "tests/faults/test_seeds.py": 100,
    "tests/faults/test_protocols.py": 25,
}
# These start sandboxes without the fixture.
_OWN_SANDBOXES = {"tests/cli/test_demo.py": 30, "tests/cli/test_sandbox_commands.py": 15, "tests/system/": 10}
# These share one synthesis, which each worker would repeat. They are the first of the work that needs no sandbox.
_STACKS = "tests/stacks/"
# What a slow test costs where its fixtures do not show it. Left until last, these would keep one worker busy alone.
_HEAVY = {
    "tests/cli/test_plan_live.py": 10,
    "tests/controllers/test_install.py": 4,
    "tests/controllers/test_pod_patches.py": 4,
    "tests/kube/test_stored_objects.py": 4,
}


def _unit(nodeid):
    file = nodeid.partition("::")[0]
    return nodeid if file in _BY_TEST else _STACKS if file.startswith(_STACKS) else file


def _needs_sandbox(item):
    own = item.get_closest_marker("slow") and item.nodeid.startswith((*_BY_TEST, *_OWN_SANDBOXES))
    return own or "sandbox" in item.fixturenames


def _cost(item):
    """Roughly, in seconds. Only the order matters."""
    if not item.get_closest_marker("slow"):
        return 0.2 if "memory" in item.fixturenames else 0.01
    for prefix, cost in (_BY_TEST | _OWN_SANDBOXES | _HEAVY).items():
        if item.nodeid.startswith(prefix):
            return cost
    return 10 if "sandbox" in item.fixturenames else 2 if "eks" in item.fixturenames else 0.5


class _Scheduling(LoadFileScheduling):
    _without_sandbox = None

    def _split_scope(self, nodeid):
        return _unit(nodeid)

    def _assign_work_unit(self, node):
        if self._without_sandbox is None:
            units = list(self.workqueue)
            self._without_sandbox = units[units.index(_STACKS) :] if _STACKS in units else []
        if node is self.nodes[0] and (left := [each for each in self._without_sandbox if each in self.workqueue]):
            self.workqueue.move_to_end(left[0], last=False)
        super()._assign_work_unit(node)


def pytest_xdist_make_scheduler(config, log):
    if config.getvalue("dist") != "loadfile":
        return None
    # Or xdist starts with the files that have the most tests, which are the quickest.
    config.option.loadscopereorder = False
    return _Scheduling(config, log)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        costs, in_sandbox = Counter(), {_unit(item.nodeid) for item in items if _needs_sandbox(item)}
        for item in items:
            costs[_unit(item.nodeid)] += _cost(item)
        places = {unit: (unit not in in_sandbox, unit != _STACKS, -cost, unit) for unit, cost in costs.items()}
        items.sort(key=lambda item: places[_unit(item.nodeid)])
