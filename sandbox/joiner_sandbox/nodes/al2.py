"""Amazon Linux 2: the first script to call /etc/eks/bootstrap.sh starts the kubelet. Variables are not expanded."""

import email
import re
import shlex

from joiner_sandbox.nodes.bootstrap import BootFailure, Bootstrap, with_kubelet_flags

_CALL = re.compile(r"^[ \t]*(?:sudo +)?/etc/eks/bootstrap\.sh (.*)$", re.MULTILINE)


def recognises(user_data: str) -> bool:
    return any(map(_CALL.search, _scripts(user_data)))


def parse(user_data: str) -> Bootstrap:
    call = next(filter(None, map(_CALL.search, _scripts(user_data))))
    words, names, options = iter(shlex.split(call[1], comments=True)), [], {}
    for word in words:
        if word.startswith("--"):
            option, equals, value = word.partition("=")
            options[option] = value if equals else next(words, "")
        else:
            names.append(word)
    if not names:
        raise BootFailure("bootstrap.sh was given no cluster name")
    boot = Bootstrap(
        names[0],
        options.get("--apiserver-endpoint"),
        options.get("--b64-cluster-ca"),
        # Without the image's own table, the kubelet's default applies.
        max_pods=110 if options.get("--use-max-pods") == "false" else None,
        uses_instance_store=options.get("--local-disks") == "raid0",
    )
    return with_kubelet_flags(boot, shlex.split(options.get("--kubelet-extra-args", "")))


def _scripts(user_data: str) -> list[str]:
    message = email.message_from_bytes(user_data.encode())
    bodies = [part.get_payload(decode=True) for part in message.walk()] if message.is_multipart() else []
    texts = [body.decode(errors="replace") for body in bodies if isinstance(body, bytes)] or [user_data]
    return [text.replace("\\\n", "") for text in texts if text.startswith("#!")]
