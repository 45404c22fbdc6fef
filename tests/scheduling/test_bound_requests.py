"""What is remembered of a pod's requests outlasts the invocation, so it must be small."""

import weakref

from joiner.api.k8s.pod import Pod
from joiner.scheduling.pods import bound_requests


def test_a_pod_that_has_gone_is_not_kept_for_its_requests():
    pod = Pod.model_validate({"spec": {"containers": [{"resources": {"requests": {"memory": "1Ki"}}}]}})
    assert bound_requests(pod) == {"memory": 1024, "pods": 1}

    remembered = weakref.ref(pod)
    del pod
    assert remembered() is None
