"""Labels the edits of a set of programs by running them, and rewrites each mutants.json.

    python tests/shapes/programs/label.py first [PROJECT ...]

A project is a folder with a train.py, perhaps a prepare.py that writes its data, and a
mutants.json. Each edit there replaces the one occurrence of `old` in `file` with `new`. Its `kind`
is what its author meant, a "mistake" or "harmless". Its `label` is what happened: "fails" with an
error about shapes, or "runs". An edit that fails for another reason is printed and dropped.

The libraries are imported once, and each variant runs in a fork, in a temporary copy. Some
projects need torchvision, scikit-learn, transformers, click or PyYAML.
"""

import argparse
import ast
import importlib
import json
import multiprocessing
import os
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHAPE_ERROR = re.compile(
    r"ShapeError|AxisError|shape|dimension|broadcast|\baxis\b|\baxes\b|too many indices"
    r"|values to unpack|divisible|equal division|size mismatch|equal size|must match the size"
    r"|cannot split \d+ features|tuple index out of range|Size of label|numbers of samples"
    r"|Incompatible types for matmul arguments",
    re.IGNORECASE,
)


def import_libraries(project):
    """Imports what the project imports, so that no fork has to."""
    own = {path.stem for path in project.glob("*.py")}
    for path in project.glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    if alias.name not in own:
                        importlib.import_module(alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module not in own:
                __import__(node.module, fromlist=[alias.name for alias in node.names])
    for package in ("modkit", "modkit.nn", "modkit.nn.functional"):
        module = importlib.import_module(package)
        for name in module.__all__:
            getattr(module, name)


def run_scripts(folder, connection):
    """Runs in the fork, and sends the error, or None."""
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    sink = os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    os.dup2(sink, 2)
    try:
        for script in ("prepare.py", "train.py"):
            if Path(script).exists():
                sys.argv = [script]
                try:
                    runpy.run_path(script, run_name="__main__")
                except SystemExit as stop:  # click ends every command this way
                    if stop.code:
                        raise
    except BaseException as error:
        connection.send(f"{type(error).__name__}: {' '.join(str(error).split())}"[:240])
    else:
        connection.send(None)


def error_of(project, edit=None):
    """The error that ends the edited project, or None if it runs."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(project, Path(scratch) / project.name))
        if edit:
            path = folder / edit["file"]
            text = path.read_text()
            if text.count(edit["old"]) != 1:
                raise ValueError(f"{project.name}: {edit['old']!r} must occur exactly once")
            path.write_text(text.replace(edit["old"], edit["new"]))
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=run_scripts, args=(folder, sender))
        process.start()
        sender.close()
        error = receiver.recv()
        process.join()
        return error


def label(project):
    """Relabels one project, and says whether its original runs."""
    import_libraries(project)
    if error := error_of(project):
        print(f"{project.name}: the original fails: {error}", flush=True)
        return False
    path, kept = project / "mutants.json", []
    for edit in json.loads(path.read_text()):
        error = error_of(project, edit)
        if error is None:
            edit.pop("error", None)
            kept.append(edit | {"label": "runs"})
        elif SHAPE_ERROR.search(error):
            kept.append(edit | {"label": "fails", "error": error})
        else:
            print(f"{project.name}: dropped {edit['new']!r}: {error}")
    path.write_text(json.dumps(kept, indent=2) + "\n")
    failing = sum(edit["label"] == "fails" for edit in kept)
    print(f"{project.name}: {failing} fail, {len(kept) - failing} run", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description="Label a set's edits by running them.")
    parser.add_argument("set", help="a folder beside this file, such as first")
    parser.add_argument("projects", nargs="*", help="all of the set by default")
    args = parser.parse_args()
    cache = Path(tempfile.gettempdir()) / "modkit-programs-cache"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    root = HERE / args.set
    names = args.projects or sorted(path.parent.name for path in root.glob("*/mutants.json"))
    labelled = [label(root / name) for name in names]
    return 0 if all(labelled) else 1


if __name__ == "__main__":
    sys.exit(main())
