"""Creating launch templates."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from joiner.aws.client import Aws
from joiner.aws.errors import AwsError, translated
from joiner.aws.tags import tag_list
from joiner.launch.template import Template

_AT_ONCE = 8


def create(aws: Aws, templates: Sequence[Template]) -> Iterator[Template]:
    """Create them side by side. Yields each that now exists, and only then raises the first failure."""
    # A session cannot build a client safely from several threads, though they may share the client.
    ec2 = aws.ec2
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        calls = {pool.submit(_create, ec2, template): template for template in templates}
        yield from (calls[call] for call in as_completed(calls) if call.exception() is None)
    for call in calls:
        call.result()


def _create(ec2: Any, template: Template) -> None:
    try:
        with translated():
            ec2.create_launch_template(
                LaunchTemplateName=template.name,
                LaunchTemplateData=template.data,
                TagSpecifications=[{"ResourceType": "launch-template", "Tags": tag_list(template.tags)}],
            )
    except AwsError as error:
        # The name follows from the content, so whoever came first made the same thing.
        if error.code != "InvalidLaunchTemplateName.AlreadyExistsException":
            raise
