"""`joiner demo`."""

from joiner_cli.sandbox import sandbox_errors


def demo() -> None:
    """Scale a workload up and down in a throwaway sandbox, and show what Joiner does. No AWS account is needed."""
    with sandbox_errors():
        from joiner_sandbox.demo import script

        script.run()
