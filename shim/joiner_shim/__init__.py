"""The in-cluster forwarder. It runs from a ConfigMap, so it may import only boto3 and the standard library."""

from importlib.resources import files


def sources() -> dict[str, str]:
    """The ConfigMap's data: each file by its name. A key cannot hold a slash, so the package has no folders."""
    found = sorted(files(__name__).iterdir(), key=lambda each: each.name)
    return {each.name: each.read_text(encoding="utf-8") for each in found if each.name.endswith(".py")}
