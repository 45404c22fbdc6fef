"""What the handlers share. Clients and caches are built once for each execution environment."""

import gc
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar, cast

from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.metrics import MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from joiner.api.clock import SYSTEM_CLOCK, Deadline
from joiner.api.metrics import NAMESPACE, SERVICE, UNITS, Metric
from joiner.runtime.context import Context, on_aws
from joiner.settings import Settings

logger = Logger(service="joiner")
metrics = Metrics(namespace=NAMESPACE, service=SERVICE)
_metrics_lock = threading.Lock()
# Most invocations have nothing to count.
warnings.filterwarnings("ignore", "No application metrics to publish")

Handler = TypeVar("Handler", bound=Callable[[Any, LambdaContext], Any])


def entry_point(handler: Handler) -> Handler:
    return cast(Handler, logger.inject_lambda_context(metrics.log_metrics(handler)))


@cache
def _environment() -> Context:
    # At its usual pace the collector goes through all that is loaded again and again, which doubles the time to read a
    # long list.
    gc.freeze()
    gc.set_threshold(50_000, 5, 10)
    settings = Settings()
    logger.append_keys(cluster=settings.cluster_name)
    metrics.set_default_dimensions(cluster=settings.cluster_name)
    # Each invocation brings its own deadline.
    return on_aws(settings, logger, _record, Deadline(0, SYSTEM_CLOCK))


def _record(name: Metric, value: float) -> None:
    with _metrics_lock:
        metrics.add_metric(name, MetricUnit(UNITS[name]), value)


def context(lambda_context: LambdaContext) -> Context:
    shared = _environment()
    shared.cache.drop_expired()
    return replace(shared, deadline=Deadline.after(lambda_context.get_remaining_time_in_millis() / 1000, shared.clock))
