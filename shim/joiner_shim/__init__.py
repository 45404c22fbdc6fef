"""The in-cluster forwarder."""

from importlib.resources import files


def source() -> str:
    """The program, as it is mounted from its ConfigMap."""
    return files(__name__).joinpath("shim.py").read_text(encoding="utf-8")
