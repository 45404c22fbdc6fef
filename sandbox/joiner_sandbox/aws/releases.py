"""The public SSM parameters that name EKS-optimized images, and the images behind them.

The releases are made up. Any well-formed pin between a family's first release and its latest exists, so that a real
manifest works whichever release it names.
"""

import hashlib
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from joiner_sandbox.aws.backend import Moto
from joiner_sandbox.aws.calls import REGION, Actions, ApiError, Params
from joiner_sandbox.aws.ec2.images import Image, Images

_AMAZON = "602401143452"
_SEEDED_AT = datetime(2026, 1, 15, tzinfo=UTC)
# Each family's first release and its latest.
_RELEASES = {
    "al2023": ("v20240101", "v20260115"),
    "al2": ("v20200101", "v20251120"),
    "bottlerocket": ("v1.0.0", "v1.52.0"),
    "windows2019": ("v20260115", "v20260115"),
    "windows2022": ("v20260115", "v20260115"),
    "windows2025": ("v20260115", "v20260115"),
}
_AL2023_VARIANTS = ("x86_64/standard", "x86_64/nvidia", "x86_64/neuron", "arm64/standard", "arm64/nvidia")
_KUBERNETES = re.compile(r"(?:optimized-ami/|aws-k8s-|EKS_Optimized-)1\.(\d+)")
_PIN = re.compile(r"(?:-(v\d{8})|/(\d+\.\d+\.\d+))/image_id$")


class _Variant(NamedTuple):
    name: str
    architecture: str
    latest_path: str
    pinned_path: str | None


def _variants(family: str, minor: int, release: str) -> Iterator[_Variant]:
    k8s = f"1.{minor}"
    eks = f"/aws/service/eks/optimized-ami/{k8s}"
    if family == "al2023":
        for variant in _AL2023_VARIANTS:
            name = f"amazon-eks-node-al2023-{variant.replace('/', '-')}-{k8s}-{release}"
            base = f"{eks}/amazon-linux-2023/{variant}"
            yield _Variant(name, variant.partition("/")[0], f"{base}/recommended", f"{base}/{name}")
    elif family == "al2" and minor < 33:
        for suffix, architecture in (("", "x86_64"), ("-gpu", "x86_64"), ("-arm64", "arm64")):
            name, base = f"amazon-eks{suffix}-node-{k8s}-{release}", f"{eks}/amazon-linux-2{suffix}"
            yield _Variant(name, architecture, f"{base}/recommended", f"{base}/{name}")
    elif family == "bottlerocket":
        for suffix in ("", "-nvidia"):
            for architecture, spelled in (("x86_64", "x86_64"), ("arm64", "aarch64")):
                name = f"bottlerocket-aws-k8s-{k8s}{suffix}-{spelled}-{release}"
                base = f"/aws/service/bottlerocket/aws-k8s-{k8s}{suffix}/{architecture}"
                yield _Variant(name, architecture, f"{base}/latest", f"{base}/{release[1:]}")
    elif family.startswith("windows") and (family != "windows2025" or minor >= 35):
        stem = f"Windows_Server-{family[-4:]}-English-Core-EKS_Optimized-{k8s}"
        name = f"{stem}-{release[1:5]}.{release[5:7]}.{release[7:]}"
        yield _Variant(name, "x86_64", f"/aws/service/ami-windows-latest/{stem}", None)


class Releases:
    def __init__(self, lock: threading.RLock, images: Images, moto: Moto) -> None:
        self._lock = lock
        self._images = images
        self._moto = moto
        self._latest: dict[str, str] = {}
        self._published_at: dict[tuple[str, str], datetime] = {}
        self._made: set[str] = set()
        self.actions: Actions = {"GetParameter": self._get_parameter, "GetParameters": self._get_parameters}

    def seed(self, kubernetes_version: str) -> None:
        with self._lock:
            self._latest = {family: latest for family, (_, latest) in _RELEASES.items()}
            self._published_at.clear()
            self._made.clear()
            for family in _RELEASES:
                self.latest(family, kubernetes_version)

    def latest(self, family: str, kubernetes_version: str) -> dict[str, str]:
        """The ids of the family's newest images, by name."""
        with self._lock:
            release = self._release(family)
            variants = _variants(family, int(kubernetes_version.split(".")[1]), release)
            return {variant.name: self._image(family, release, variant) for variant in variants}

    def publish(self, family: str, release: str | None, at: datetime) -> str:
        with self._lock:
            previous = self._release(family)
            release = release or _following(previous)
            form = r"v\d+\.\d+\.\d+" if family == "bottlerocket" else r"v\d{8}"
            if not re.fullmatch(form, release) or _order(release) <= _order(previous):
                raise ValueError(f"{release!r} is not a release of {family} that follows {previous}")
            self._latest[family], self._published_at[family, release] = release, at
            return release

    def _release(self, family: str) -> str:
        if family not in self._latest:
            raise ValueError(f"unknown image family {family!r}; choose from {', '.join(_RELEASES)}")
        return self._latest[family]

    def _image(self, family: str, release: str, variant: _Variant) -> str:
        image_id = "ami-0" + hashlib.sha256(variant.name.encode()).hexdigest()[:16]
        # Only once, so that an image which a test deregisters stays gone.
        if image_id not in self._made:
            self._made.add(image_id)
            windows = family.startswith("windows")
            created_at = self._published_at.get((family, release)) or _made_up_date(release)
            root = "/dev/sda1" if windows else "/dev/xvda"
            image = Image(image_id, variant.name, variant.architecture, created_at, _AMAZON, windows, root)
            self._images.by_id[image_id] = image
        return image_id

    def _resolve(self, path: str) -> str | None:
        if not (kubernetes := _KUBERNETES.search(path)):
            return None
        pin = _PIN.search(path)
        with self._lock:
            for family, latest in self._latest.items():
                release = (pin[1] or f"v{pin[2]}") if pin else latest
                if not _order(_RELEASES[family][0]) <= _order(release) <= _order(latest):
                    continue
                for variant in _variants(family, int(kubernetes[1]), release):
                    if path == f"{variant.pinned_path if pin else variant.latest_path}/image_id":
                        return self._image(family, release, variant)
        return None

    def _get_parameter(self, params: Params) -> Params:
        name = params["Name"]
        if not name.startswith("/aws/service/"):
            return self._moto.call("ssm", "GetParameter", params)
        if not (image_id := self._resolve(name)):
            raise ApiError("ParameterNotFound", f"Parameter {name} not found.")
        arn = f"arn:aws:ssm:{REGION}::parameter{name}"
        return {"Parameter": {"Name": name, "Type": "String", "Value": image_id, "Version": 1, "ARN": arn}}

    def _get_parameters(self, params: Params) -> Params:
        if not 1 <= len(params["Names"]) <= 10:
            raise ApiError("ValidationException", "Names must have between 1 and 10 members.")
        found, missing = [], []
        for name in dict.fromkeys(params["Names"]):
            try:
                single = {"Name": name, "WithDecryption": params.get("WithDecryption", False)}
                found.append(self._get_parameter(single)["Parameter"])
            except ApiError as error:
                if error.code != "ParameterNotFound":
                    raise
                missing.append(name)
        return {"Parameters": found, "InvalidParameters": missing}


def _order(release: str) -> tuple[int, ...]:
    return tuple(map(int, release[1:].split(".")))


def _made_up_date(release: str) -> datetime:
    """Only the order matters: a later release is younger."""
    if "." in release:
        _, minor, patch = _order(release)
        return _SEEDED_AT + timedelta(weeks=minor - _order(_RELEASES["bottlerocket"][1])[1], hours=patch)
    return datetime(int(release[1:5]), 1, 1, tzinfo=UTC) + timedelta(
        days=30 * (int(release[5:7]) - 1) + int(release[7:]) - 1
    )


def _following(release: str) -> str:
    if "." in release:
        major, minor, _ = _order(release)
        return f"v{major}.{minor + 1}.0"
    return f"v{datetime.fromisoformat(release[1:]) + timedelta(weeks=1):%Y%m%d}"
