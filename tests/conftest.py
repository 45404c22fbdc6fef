import os
import sys

from joiner_sandbox.collector import collect_less_often

# Before any test imports an SDK: nothing in this suite, or started by it, may reach AWS.
for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CDK_DISABLE_CLI_TELEMETRY="true",
    KUBECONFIG=os.devnull,
)

# The commands wrap their sentences to it.
os.environ.pop("COLUMNS", None)
# Container images often forbid it, and every process of the suite would then compile every library that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
collect_less_often()

pytest_plugins = [
    "tests.support.cloud",
    "tests.support.collector",
    "tests.support.context",
    "tests.support.distribution",
    "tests.support.reuse",
    "tests.support.sandbox",
]
