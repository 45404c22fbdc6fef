"""Joiner's loader describes a service as botocore's own does."""

import pytest
from botocore.loaders import create_loader
from botocore.model import ServiceModel

from joiner.aws.descriptions import loader


def described(by, service):
    model = ServiceModel(by.load_service_model(service, "service-2"))
    shapes = map(model.shape_for, model.shape_names)
    return model.metadata, model.operation_names, [vars(each)["_shape_model"] for each in shapes]


@pytest.mark.parametrize("service", ["ec2", "dynamodb", "sqs"])
def test_every_shape_is_the_same(service):
    assert described(loader(None), service) == described(create_loader(), service)
