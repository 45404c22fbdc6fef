"""Holding new images back from the pools that ask for a minimum age.

SSM names only the latest image, so each image in a class's status remembers those that it superseded.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from joiner.api.digest import digest
from joiner.api.nodeclass import EarlierImage, EC2NodeClass, Image
from joiner.api.requirements import Requirements
from joiner.launch.images import Ami


def selector_of(node_class: EC2NodeClass, kubernetes: str) -> str:
    """Names what the user asked for. It is stored, so the same terms must give the same name in every release."""
    terms = {
        json.dumps({name: value for name, value in term.wire().items() if value}, sort_keys=True)
        for term in node_class.spec.ami_selector_terms
    }
    # An alias means other images once the cluster is upgraded.
    return f"v1-{digest({*terms, kubernetes} if node_class.alias else terms)}"


def known_images(node_class: EC2NodeClass, selector: str) -> list[Image]:
    """The status's images, if they were found by this selector. So an edit takes effect at once."""
    found = node_class.status.condition("AMIsReady")
    # Karpenter records no selector.
    unedited = found and found.status == "True" and found.observed_generation == node_class.metadata.generation
    return [each for each in node_class.status.amis if each.selector == selector or (unedited and not each.selector)]


def with_history(image: Image, selector: str, known: Sequence[Image], available: Mapping[str, Ami]) -> Image:
    """`available` has those of the known images and of their predecessors that can still be launched."""
    needs = Requirements.from_expressions(image.requirements)
    ids = {
        each.id
        for old in known
        if Requirements.from_expressions(old.requirements) == needs
        for each in _newest_first(old)
    }
    older = [
        EarlierImage(id=ami.id, created=ami.created.replace(microsecond=0))
        for ami in sorted(available.values(), key=lambda ami: (ami.created, ami.id), reverse=True)
        if ami.id in ids - {image.id}
    ]
    # When a release is withdrawn and the selector goes back, the withdrawn one is no predecessor.
    earlier = tuple(each for each in older if image.created and each.created <= image.created)
    return image.model_copy(update={"selector": selector, "earlier": earlier})


def pruned(image: Image, longest: timedelta, now: datetime) -> Image:
    """Without the predecessors that no pool can need. One always stays, for a pool that asks later."""
    return image.model_copy(update={"earlier": image.earlier[: max(1, _position(image, longest, now))]})


def held_back(images: Sequence[Image], min_age: timedelta, now: datetime) -> tuple[Image, ...]:
    """The images to launch: for each, the newest that is old enough, or else the oldest known."""
    return tuple(
        image.model_copy(update={"id": _newest_first(image)[_position(image, min_age, now)].id}) for image in images
    )


def too_young(images: Sequence[Image], min_age: timedelta, now: datetime) -> dict[str, str]:
    """The ids being held back, each with the id that is launched instead."""
    return {
        each.id: _newest_first(image)[position].id
        for image in images
        for position in [_position(image, min_age, now)]
        for each in _newest_first(image)[:position]
    }


def _newest_first(image: Image) -> list[Image | EarlierImage]:
    return [image, *image.earlier]


def _position(image: Image, min_age: timedelta, now: datetime) -> int:
    if not min_age:
        return 0
    ripe = (index for index, each in enumerate(_newest_first(image)) if each.created and now - each.created >= min_age)
    return next(ripe, len(image.earlier))
