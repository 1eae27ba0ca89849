"""Runs the shape checker on each of the user's files, and reports its findings as mypy's."""

import os
from collections.abc import Callable

from mypy.errorcodes import ErrorCode
from mypy.errors import CompileError, Errors
from mypy.nodes import (
    FUNC_NO_INFO,
    Block,
    CallExpr,
    ExpressionStmt,
    FuncDef,
    MypyFile,
    NameExpr,
)
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, FunctionContext, ReportConfigContext
from mypy.semanal import SemanticAnalyzer
from mypy.typeanal import TypeAnalyser
from mypy.types import CallableType, Instance, NoneType, Type

from modkit.shapes import SizesError
from modkit.shapes.hosts.settings import sizes_in

from .digests import data_files, file_digest, package_digest
from .members import checker_of
from .shape_records import Message, Record, Records
from .shape_worker import Background, Job

CODES = {
    code: ErrorCode(code, description, "modkit", default_enabled=code != "shape-unknown")
    for code, description in {
        "shape": "Check the shapes and dtypes of arrays",
        "shape-assumes": "Warn of code that works only if two independent sizes are equal",
        "shape-suspect": "Warn of array code that runs but is almost surely wrong",
        "shape-unknown": "Warn where the shape checker loses a shape",
    }.items()
}

# The checker finds these too, for code without annotations. mypy's own message is the better one.
_SAME_MISTAKES = (
    "arg-type",
    "attr-defined",
    "call-arg",
    "call-overload",
    "index",
    "operator",
    "union-attr",
)

SENTINEL = "__modkit_shapes__"
"""The function that each file is given in the daemon, so that a hook runs when it is checked."""


class ShapeHost:
    """Decides when a file's shapes need checking, in a single run and in the daemon."""

    def __init__(self, options: Options) -> None:
        self.modules: dict[str, MypyFile] = {}
        self.errors: Errors | None = None
        self._daemon = options.fine_grained_incremental
        try:
            self._sizes = sizes_in(options.config_file) if options.config_file else None
        except ValueError as error:
            raise CompileError([f"modkit: error: {error}"]) from None
        self._version = f"{package_digest()} {self._sizes}"
        if options.config_file:
            data_files[options.config_file] = file_digest(options.config_file)
        major, minor = options.python_version
        folder = os.path.join(options.cache_dir, f"{major}.{minor}", "@modkit")
        self._folder = None if self._daemon or options.cache_dir == os.devnull else folder
        self._records = Records(self._folder)
        self._background: Background | None = None
        self._may_start_background = options.num_workers == 0

    def borrow_errors(self, ctx: AnalyzeTypeContext) -> Type:
        """Analyse the first ``str``, which every file has as ``__name__``, to get at mypy's errors.

        The hook that runs once a file is finished is given no means to report any.
        """
        assert isinstance(ctx.api, TypeAnalyser)
        assert isinstance(ctx.api.api, SemanticAnalyzer)
        self.errors = ctx.api.api.errors
        return ctx.api.analyze_type(ctx.type)

    def cache_key(self, ctx: ReportConfigContext) -> str:
        """What mypy stores with a file's results; they are reused only while this is the same."""
        if ctx.is_check:
            has_shapes = self._findings_stand(ctx.id, ctx.path)
        else:
            has_shapes = self._is_checked(ctx.id, ctx.path)
        return f"{self._version} {has_shapes}"

    def finish(self, file: MypyFile) -> set[str]:
        """Check a file that mypy has just finished, and return the modules that were read."""
        if self._daemon or not _may_be_checked(file.fullname, file.path):
            return set()
        if self.errors is None:
            raise CompileError(["modkit: error: this mypy gave the plugin no way to report shapes"])
        if not self._is_checked(file.fullname, file.path):
            self._records.drop(file.fullname)
            return set()
        return set(self._check(file).paths)

    def prepare(self, file: MypyFile) -> None:
        """In the daemon, start the file with ``def SENTINEL() -> None: SENTINEL()``.

        There ``finish`` runs only for the file that was edited, and what it reports is dropped.
        """
        if not self._daemon or not _may_be_checked(file.fullname, file.path):
            return
        if not any(isinstance(node, FuncDef) and node.name == SENTINEL for node in file.defs):
            body = Block([ExpressionStmt(CallExpr(NameExpr(SENTINEL), [], [], []))])
            signature = CallableType([], [], [], NoneType(), Instance(FUNC_NO_INFO, []))
            file.defs.insert(0, FuncDef(SENTINEL, [], body, signature))

    def check_in_daemon(self, ctx: FunctionContext) -> Type:
        """Check the file whose sentinel mypy has reached."""
        checker = checker_of(ctx.api)
        self.errors, file = checker.errors, checker.tree
        if self._is_checked(file.fullname, file.path) and len(self._check(file).digests) > 1:
            # On every update, the daemon checks again each function that has a message.
            self.errors.report(
                -1, -1, "Shapes depend on other files", severity="note"
            ).hidden = True
        return ctx.default_return_type

    def _is_checked(self, module: str, path: str) -> bool:
        """Whether this is the user's own code: mypy ignores the errors of installed libraries."""
        reported = self.errors is not None and path not in self.errors.ignored_files
        return reported and _may_be_checked(module, path)

    def _findings_stand(self, module: str, path: str) -> bool:
        """Whether the findings in mypy's cache are still right."""
        record = self._records.get(module) if _may_be_checked(module, path) else None
        if record is None or record.version != self._version:
            return False
        if path not in record.digests:
            return False
        job = Job(module, self._version, record.unknown, self._folder, self._sizes)
        if record.digests[path] != file_digest(path):
            # The usual edit is to one file, whose shapes can be checked by the time mypy is done.
            if self._may_start_background:
                self._may_start_background = False
                self._background = Background(job, record.paths)
            return False
        if record.sources_unchanged():
            return True
        # Another file was edited. Looking again costs far less than mypy's check of this one.
        again = _run(job, record.paths.get)
        if again.messages != record.messages or not again.paths.keys() <= record.paths.keys():
            return False
        self._records.put(module, again)
        return True

    def _check(self, file: MypyFile) -> Record:
        assert self.errors is not None
        unknown = self.errors.is_error_code_enabled(CODES["shape-unknown"])
        if self._background and self._background.module == file.fullname:
            early, self._background = self._background.result(), None
            if early is not None:
                self._records.put(file.fullname, early)
        record = self._records.get(file.fullname)
        if (
            record is None
            or (record.version, record.unknown) != (self._version, unknown)
            or any(self._find_source(name) != path for name, path in record.paths.items())
            or not record.sources_unchanged()
        ):
            job = Job(file.fullname, self._version, unknown, self._folder, self._sizes)
            record = _run(job, self._find_source)
            self._records.put(file.fullname, record)
        data_files.update({p: d for p, d in record.digests.items() if not p.endswith(".py")})
        reported = self.errors.error_info_map.get(file.path, [])
        taken = {info.line for info in reported if info.code and info.code.code in _SAME_MISTAKES}
        for message in record.messages:
            if message.severity == "note" or message.line not in taken:
                _report(self.errors, file.path, message)
        return record

    def _find_source(self, module: str) -> str | None:
        if module not in self.modules:
            return None
        path = self.modules[module].path
        source = path.removesuffix("i")  # The code may lie beside a stub.
        return source if source.endswith(".py") and os.path.isfile(source) else None


def _run(job: Job, find_source: Callable[[str], str | None]) -> Record:
    try:
        return job.run(find_source)
    except SizesError as error:
        raise CompileError([f"modkit: error: {error}"]) from None


def _may_be_checked(module: str, path: str) -> bool:
    # modkit's layers are the checker's rules, and are checked where they are used.
    return path.endswith(".py") and module.partition(".")[0] != "modkit"


def _report(errors: Errors, path: str, message: Message) -> None:
    line, code = message.line, CODES[message.code]
    errors.report(line, message.column, message.text, code, severity=message.severity)
    for note_path, note_line, text in message.notes:
        # A comment that silences the error silences its notes, wherever they stand.
        if note_path == path and note_line != line:
            errors.report(note_line, -1, text, code, severity="note", origin_span=[line])
        else:
            # mypy keeps a file's messages with that file, so none can stand in another.
            place = "" if note_path == path else f"{errors.simplify_path(note_path)}:{note_line}: "
            errors.report(line, message.column, place + text, code, severity="note")
