import pytest

from joiner_sandbox.errors import SandboxError
from joiner_sandbox.iam.policy import Need, Policy

INSTANCE = "arn:aws:ec2:us-east-1:123456789012:instance/i-1"


def allow(condition=None, action="ec2:Terminate*", resource="arn:aws:ec2:*:*:instance/*", effect="Allow"):
    return {"Sid": effect, "Effect": effect, "Action": action, "Resource": resource, "Condition": condition or {}}


def refusal(*statements, keys=None, exists=True):
    return Policy(statements).refusal(Need("ec2:TerminateInstances", INSTANCE, keys or {}, exists))


@pytest.mark.parametrize(
    ("condition", "keys", "holds"),
    [
        ({"StringEquals": {"a": ["x", "y"]}}, {"A": "y"}, True),
        ({"StringEquals": {"a": "x"}}, {"a": "X"}, False),
        ({"StringEquals": {"a": "*"}}, {"a": "x"}, False),
        ({"StringEquals": {"a": "x", "b": "y"}}, {"a": "x"}, False),
        ({"StringLike": {"a": "*"}}, {"a": ""}, True),
        ({"StringLike": {"a": "*"}}, {}, False),
        ({"StringLike": {"a": "x.?"}}, {"a": "xyz"}, False),
        ({"ForAllValues:StringEquals": {"a": ["x", "y"]}}, {"a": ["x"]}, True),
        ({"ForAllValues:StringEquals": {"a": ["x", "y"]}}, {"a": ["x", "z"]}, False),
        ({"ForAllValues:StringEquals": {"a": ["x"]}}, {}, True),
        ({"ArnNotEquals": {"a": [INSTANCE, "arn:aws:iam::1:role/r"]}}, {"a": INSTANCE}, False),
        ({"ArnNotEquals": {"a": INSTANCE}}, {}, True),
        ({"Bool": {"a": "false"}}, {}, False),
    ],
)
def test_conditions_hold_as_iam_documents_them(condition, keys, holds):
    assert (refusal(allow(condition), keys=keys) is None) == holds


def test_a_refusal_says_which_condition_failed_or_that_nothing_applies():
    assert refusal(allow({"StringEquals": {"a": "x"}})) == "Allow has a condition on a"
    assert refusal(allow(action="ec2:RunInstances")) == "no statement allows it"
    assert refusal(allow(resource="arn:aws:ec2:eu-west-1:*:instance/*")) == "no statement allows it"


def test_a_denial_beats_any_allowance():
    assert refusal(allow(), allow(effect="Deny"), allow()) == "Deny denies it"
    assert refusal(allow(), allow({"Bool": {"a": "true"}}, effect="Deny")) is None


def test_a_missing_resource_is_excused_only_its_tags():
    assert refusal(allow({"StringEquals": {"aws:ResourceTag/a": "x"}}), exists=False) is None
    assert refusal(allow({"StringEquals": {"aws:RequestTag/a": "x"}}), exists=False)


@pytest.mark.parametrize("statement", [allow({"NumericEquals": {"a": "1"}}), allow() | {"NotAction": "ec2:*"}])
def test_what_it_cannot_evaluate_is_an_error(statement):
    with pytest.raises(SandboxError, match="cannot evaluate"):
        Policy([statement])
