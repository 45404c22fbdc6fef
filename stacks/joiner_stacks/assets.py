"""The bundles as CDK assets: dependencies and core in a layer each, so that a release uploads only the small one."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import jsii
from aws_cdk import Annotations, BundlingOptions, ILocalBundling, Stack
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from joiner_stacks import bundling

RUNTIME = lambda_.Runtime.PYTHON_3_13
ARCHITECTURE = lambda_.Architecture.ARM_64

_compiler = cache(bundling.compiler)


@jsii.implements(ILocalBundling)
class _Local:
    def __init__(self, build: Callable[[Path], None], folder: str) -> None:
        self._build = build
        self._folder = folder

    def try_bundle(self, output_dir: str, *_args: object, **_options: object) -> bool:
        # A failure raises: returning False would send the CDK on to Docker.
        target = Path(output_dir, self._folder)
        self._build(target)
        if interpreter := _compiler():
            bundling.write_bytecode(interpreter, target)
        return True


def _code(scope: Construct, build: Callable[[Path], None], digest: str, folder: str = "") -> lambda_.Code:
    # Looking for an interpreter may fetch one, which a synthesis that bundles nothing should not wait for.
    compiled = Stack.of(scope).bundling_required and _compiler()
    return lambda_.Code.from_asset(
        # The CDK insists on a source folder and an image; neither is used.
        str(Path(__file__).parent),
        asset_hash=f"{digest}-{'bytecode' if compiled else 'source'}",
        bundling=BundlingOptions(image=RUNTIME.bundling_image, local=_Local(build, folder)),
    )


def _packages(scope: Construct, packages: tuple[str, ...], folder: str = "") -> lambda_.Code:
    return _code(scope, partial(bundling.copy_packages, packages), bundling.source_digest(packages), folder)


def handlers(scope: Construct) -> lambda_.Code:
    return _packages(scope, bundling.HANDLERS)


def layers(scope: Construct) -> list[lambda_.ILayerVersion]:
    if Stack.of(scope).bundling_required and not _compiler():
        Annotations.of(scope).add_warning_v2(
            "joiner:no-bytecode",
            f"Python {bundling.PYTHON} is not to be had, so the functions ship without bytecode and start more slowly.",
        )
    contents = {
        "DependenciesLayer": _code(scope, bundling.build_dependencies, bundling.dependencies_digest(), "python"),
        "CoreLayer": _packages(scope, bundling.CORE, "python"),
    }
    return [
        lambda_.LayerVersion(
            scope, layer_id, code=code, compatible_runtimes=[RUNTIME], compatible_architectures=[ARCHITECTURE]
        )
        for layer_id, code in contents.items()
    ]
