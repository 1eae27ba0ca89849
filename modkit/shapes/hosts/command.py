"""The ``modkit`` command: ``check`` and ``lsp``."""

import argparse
import io
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from modkit.shapes import SizesError
from modkit.shapes.domain.sources import UNREADABLE
from modkit.shapes.hosts import formats, settings
from modkit.shapes.hosts.project import Place, Project, files_in


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 1 if there is an error, and 2 if something was not checked."""
    parser = argparse.ArgumentParser(prog="modkit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    purpose = "Find shape mistakes without running the code."
    check = commands.add_parser("check", help=purpose, description=purpose)
    check.set_defaults(run=_check)
    check.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[Path()],
        metavar="PATH",
        help="a Python file, a notebook or a folder (default: this folder)",
    )
    check.add_argument(
        "--sizes",
        metavar="FILE",
        help="a JSON, TOML or YAML file with values for the sizes that come from outside "
        "(default: `sizes` under [modkit] in mypy.ini)",
    )
    check.add_argument("--unknown", action="store_true", help="report where a shape is lost")
    output = check.add_mutually_exclusive_group()
    output.add_argument("--format", choices=formats.FORMATS, default="text")
    output.add_argument("--annotate", action="store_true", help="print the source with its shapes")
    purpose = "Serve shapes to an editor, by the Language Server Protocol on standard input."
    lsp = commands.add_parser("lsp", help=purpose, description=purpose)
    lsp.add_argument("--stdio", action="store_true", help="the default, which some editors pass")
    lsp.set_defaults(run=_serve)
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status


def _check(options: argparse.Namespace) -> int:
    try:
        sizes = os.path.expanduser(options.sizes) if options.sizes else settings.sizes_for("")
    except ValueError as error:
        return _refuse(error)
    folders = [*(path for path in options.paths if path.is_dir()), Path()]
    project, run = Project(folders, sizes, options.unknown, options.annotate), formats.Run()
    files = dict.fromkeys(file for path in options.paths for file in files_in(path))
    if not files:
        return _refuse(f"there is no Python file or notebook in {options.paths[0]}")
    for file in files:
        try:
            _check_file(project, file, run)
        except SizesError as error:
            return _refuse(error)
        except UNREADABLE as error:
            run.unreadable.append((Place(str(file), 1), getattr(error, "strerror", str(error))))
    for place, reason in run.unreadable:
        print(f"{place}: cannot be checked: {reason}", file=sys.stderr)
    _print((formats.annotated if options.annotate else formats.FORMATS[options.format])(run))
    has_fault = any(file.report.faults for file in run.files)
    return 2 if run.unreadable or has_fault else int(run.errors > 0)


def _check_file(project: Project, file: Path, run: formats.Run) -> None:
    checked = project.check(file)
    for fault in checked.report.faults:
        message = f"{file}: the checker gave up on a function, by its own fault:\n{fault}"
        print(message, file=sys.stderr)
    if checked.report.parsed:
        run.files.append(checked)
    else:
        (error,) = checked.report.findings
        run.unreadable.append((checked.place(error.line), error.message.partition(": ")[2]))


def _print(lines: Iterable[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        print(*lines, sep="\n", flush=True)
    except BrokenPipeError:  # `head` has read enough, and Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _serve(options: argparse.Namespace) -> int:
    try:
        from modkit.shapes.hosts.server import server
    except ModuleNotFoundError as error:
        return _refuse(f"the language server needs modkit's `lsp` extra: {error}")
    server.start_io()
    return 0


def _refuse(reason: object) -> int:
    print(f"modkit: {reason}", file=sys.stderr)
    return 2
