"""The body of a launch, which Joiner encodes in botocore's place."""

import pytest
from botocore.session import Session

from joiner.aws.client import Aws

CALL = {
    "ClientToken": "a b+c&d=é/~%",
    "DryRun": False,
    "LaunchTemplateConfigs": [{"Overrides": [{"Priority": 0.5, "SubnetId": ""}, {"WeightedCapacity": 1}]}],
    "TargetCapacitySpecification": {"TotalTargetCapacity": 2},
}


class Unsent(Exception):
    pass


def request_of(client):
    def stop(request, **_):
        raise Unsent(request)

    client.meta.events.register("before-send", stop)
    with pytest.raises(Unsent) as stopped:
        client.create_fleet(**CALL)
    return stopped.value.args[0]


def test_it_is_the_body_that_botocore_would_send():
    ours, theirs = request_of(Aws("us-east-1").ec2), request_of(Session().create_client("ec2", "us-east-1"))

    assert ours.body == theirs.body.encode()
    for name in ("Content-Type", "Content-Length"):
        assert ours.headers[name] == theirs.headers[name]
