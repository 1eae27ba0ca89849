"""Files of Hugging Face's hub, as far as its local cache has them. Nothing is downloaded."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from modkit.shapes.dialects.python import files
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.report import Note
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval.native import implements

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine


def _cache() -> str:
    """The cache's folder, by the hub client's own rules. Importing that would slow every check."""
    caches = os.getenv("XDG_CACHE_HOME", "~/.cache")
    home = os.getenv("HF_HOME", os.path.join(caches, "huggingface"))
    return os.path.expandvars(os.getenv("HF_HUB_CACHE", os.path.join(home, "hub")))


@implements("huggingface_hub", "snapshot_download")
def _snapshot(m: Machine, repo_id: Value, **options: Value) -> Value:
    """The folder that has a repository's files, or will have them."""
    if (folder := options.get("local_dir")) is not None:
        return files.text_of(folder)
    cache = files.text_of(options.get("cache_dir") or _cache())
    kind, revision = options.get("repo_type") or "model", options.get("revision") or "main"
    if not all(type(part) is str and "\0" not in part for part in (repo_id, cache, kind, revision)):
        return UNKNOWN
    root = os.path.join(os.path.expanduser(str(cache)), f"{kind}s/{repo_id}".replace("/", "--"))
    if reference := files.find(m, os.path.join(root, "refs", str(revision))):
        with suppress(OSError, ValueError):
            revision = m.modules.provider.read(reference, 64).decode().strip()
    return os.path.join(root, "snapshots", str(revision))


@implements("huggingface_hub", "hf_hub_download")
def download(m: Machine, repo_id: Value, filename: Value, **options: Value) -> Value:
    """The path of one file of a repository."""
    parts = (_snapshot(m, repo_id, **options), options.get("subfolder") or "", filename)
    if not all(type(part) is str and "\0" not in part for part in parts):
        return UNKNOWN
    path = os.path.join(*map(str, parts))
    caller, node = m.chain()[-1]
    text = (
        f"{filename} of {repo_id} has not been downloaded, so its sizes are left as symbols; "
        "run the program once, or give them with --sizes"
    )
    m.settings.if_absent[path] = Note(caller, node.lineno, text)
    return path


DIALECT = Dialect(read_only=("huggingface_hub.",), is_never_read=True)
