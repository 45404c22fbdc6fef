"""Converting a set of files into one stream. A document that needs no change comes out as it was written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from joiner.api.nodeclass.model import EC2NodeClass
from joiner.api.nodepool import NodePool
from joiner.files.syntax import is_json
from joiner.files.text import File, files
from joiner_cli.checks.admission import OLDER, concerns_joiner, refusals
from joiner_cli.console import Failure
from joiner_cli.conversion import classes, names, pools
from joiner_cli.conversion.comments import drafts_of, render
from joiner_cli.conversion.draft import Draft, Piece, Refused
from joiner_cli.conversion.kubelets import free_name, share_out
from joiner_cli.inputs import manifests_in

_OLDER_CLAIMS = {("karpenter.sh/v1alpha5", "Machine"), ("karpenter.sh/v1beta1", "NodeClaim")}
_SEPARATOR = re.compile(r"---(\s|$)")


@dataclass
class _Document:
    # None for JSON, which cannot be put into a stream of YAML as it is.
    text: str | None
    drafts: list[Draft]


@dataclass
class Converted:
    text: str
    notes: list[str]


def convert(arguments: list[str], role: str | None) -> Converted:
    """All or nothing, because applying half of a conversion would leave pools without their classes."""
    documents = [each for file in files(arguments) for each in _documents(file)]
    drafts = [draft for each in documents for draft in each.drafts]
    if not drafts:
        raise Failure(f"{', '.join(arguments)}: holds no objects")
    taken = {each.source.name for each in drafts if each.source.kind in ("AWSNodeTemplate", EC2NodeClass.KIND)}
    results: dict[Draft, list[Draft]] = {}
    kubelets: dict[Draft, Piece] = {}
    refused: list[str] = []
    for draft in drafts:
        try:
            results[draft] = _converted(draft, role, kubelets, taken)
        except Refused as refusal:
            refused.append(str(refusal))
    _stop_for(refused)
    ours = [each for found in results.values() for each in found if concerns_joiner(each.source)]
    copies = share_out(ours, kubelets, taken, refused)
    results = {draft: [c for each in found for c in (each, *copies.get(each, ()))] for draft, found in results.items()}
    for each in (each for found in results.values() for each in found):
        if concerns_joiner(each.source):
            rewritten = each.source.with_data(each.data)
            refused += [each.about(path, message) for path, message in refusals(rewritten)]
    _stop_for(refused)
    texts = [text for each in documents for text in _texts(each, results)]
    written = dict.fromkeys([*drafts, *(each for found in results.values() for each in found)])
    return Converted("---\n".join(texts), [note for each in written for note in each.notes])


def _stop_for(refused: list[str]) -> None:
    if refused:
        raise Failure("\n".join(dict.fromkeys(refused)))


def _documents(file: File) -> Iterator[_Document]:
    text = file.text()
    manifests = manifests_in(file, text)
    if not manifests:
        return
    if is_json(text):
        yield _Document(None, drafts_of(manifests, "", 1))
        return
    lines = text.removesuffix("\n").split("\n")
    starts = [0, *(index for index, line in enumerate(lines) if index and _SEPARATOR.match(line)), len(lines)]
    pending = list(reversed(manifests))
    for start, end in pairwise(starts):
        inside = []
        while pending and (pending[-1].place().line <= end or end == len(lines)):
            inside.append(pending.pop())
        written = "\n".join([*lines[start:end], ""])
        # The output has its own separators, and a directive could not follow one.
        bare = re.sub(r"\A---[ \t]*(\n|(?=\s)|$)|\A(%.*\n)+", "", written)
        if inside:
            yield _Document(bare, drafts_of(inside, written, start + 1))
        elif "#" in bare:
            yield _Document(bare, [])


def _converted(draft: Draft, role: str | None, kubelets: dict[Draft, Piece], taken: set[str]) -> list[Draft]:
    source, made = draft.source, [draft]
    if (source.api_version, source.kind) in _OLDER_CLAIMS:
        draft.note("kind", "left out: claims stand for running instances, and are made from pools")
        return []
    names.rename(draft)
    if (source.api_version, source.kind) not in OLDER:
        if source.api_version == NodePool.API_VERSION and draft.get(pools.PARKED_KUBELET) is not None:
            kubelets[draft] = pools.parked_kubelet(draft)
        return made
    names.forget_the_cluster(draft)
    if source.kind == "Provisioner":
        made += [_inline_class(draft, role, taken)] if draft.get("spec.provider") else []
        draft.drop("spec.provider")
        kubelets[draft] = pools.from_provisioner(draft)
    elif source.kind == NodePool.KIND:
        kubelets[draft] = pools.from_v1beta1(draft)
    elif source.kind == EC2NodeClass.KIND:
        classes.from_v1beta1(draft, role)
    else:
        classes.from_node_template(draft, role)
    return made


def _inline_class(pool: Draft, role: str | None, taken: set[str]) -> Draft:
    if pool.get("spec.providerRef"):
        raise pool.refusal("spec.provider", "cannot be combined with providerRef; remove one")
    name = free_name(pool.source.name, taken)
    node_class = Draft(pool.source, {"apiVersion": "", "kind": "", "metadata": {"name": name}}, {})
    node_class.put("spec", pool.take("spec.provider"))
    classes.from_node_template(node_class, role)
    pool.set("spec.providerRef", {"name": name})
    return node_class


def _texts(document: _Document, results: dict[Draft, list[Draft]]) -> list[str]:
    made = [each for draft in document.drafts for each in results[draft]]
    if document.text is not None and made == document.drafts and all(each.data == each.source.data for each in made):
        return [document.text]
    return [render(each) for each in made]
