"""`joiner validate`."""

import typer

from joiner_cli.console import Files, Format, Output, counted, say, show, show_json


def validate(files: Files, output: Output = Format.TABLE) -> None:
    """Check pools and node classes offline: by the CRDs' rules, and for mistakes that the API server lets through."""
    from joiner_cli.checks.findings import check_files

    result = check_files(files)
    errors = [each for each in result.findings if each.error]
    warnings = [each for each in result.findings if not each.error]
    if output is Format.JSON:
        listed = {"errors": [each.json() for each in errors], "warnings": [each.json() for each in warnings]}
        show_json({"valid": not errors, "checked": result.checked, "skipped": result.skipped, **listed})
    else:
        for each in result.findings:
            say(f"{'Error' if each.error else 'Warning'}: {each}")
        skipped = f", and skipped {result.skipped:,} of other kinds" if result.skipped else ""
        verdict = f"{counted(len(errors), 'error')}, {counted(len(warnings), 'warning')}"
        show(f"Checked {counted(result.checked, 'object')}{skipped}: {verdict}.")
    if errors:
        raise typer.Exit(1)
