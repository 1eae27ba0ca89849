"""Sphinx's settings for `make docs`: the manual, and a reference made from the docstrings."""

import inspect
import re
import sys
from pathlib import Path

from sphinx.pycode import ModuleAnalyzer
from sphinx.util import logging
from sphinx.util.inspect import signature, stringify_signature
from sphinx.util.typing import stringify_annotation

import modkit

project = "modkit"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "modkit"
html_show_copyright = False
myst_heading_anchors = 3

autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    # Show what is inherited, up to these classes.
    "inherited-members": "Module,BaseException,tuple,int",
    "exclude-members": "training",
}
default_role = "py:obj"
add_module_names = False
python_use_unqualified_type_names = True
maximum_signature_line_length = 120
toc_object_entries_show_parents = "hide"

nitpicky = True
# Signatures name types that have no page here, such as JAX's.
nitpick_ignore_regex = [("py:(class|data|obj)", ".*")]

_LINK_OUT = re.compile(r"\[([^\]]+)\]\((\.\./[^)#]*)[^)]*\)")
_OPERAND = stringify_annotation(modkit.nn.Operand, "smart")
_log = logging.getLogger(__name__)


def unlink_what_the_site_lacks(app, page, source):
    """A file outside docs/ becomes a download. A folder or a page there can only be named."""

    def keep_or_name(link):
        target = Path(app.srcdir, page).parent / link[2]
        return link[1] if target.is_dir() or target.suffix == ".md" else link[0]

    source[0] = _LINK_OUT.sub(keep_or_name, source[0])


def show_the_signature(app, what, name, obj, options, shown, returns):
    """Autodoc would spell out ``Operand``, and show ``Module.__new__``, which takes anything."""
    if what == "class" and issubclass(obj, modkit.Module):
        shown, returns = _constructor(obj), None
    return shown and shown.replace(_OPERAND, "~modkit.nn.Operand"), returns


def _constructor(cls):
    if cls.__init__ is object.__init__:
        return "()"
    constructor = signature(cls.__init__, bound_method=True)
    return stringify_signature(
        constructor, show_return_annotation=False, unqualified_typehints=True
    )


def list_layers_without_methods(app, domain, kind, content):
    """A page's contents would have ``forward()`` under every layer."""
    if kind == "method" and app.env.docname == "reference/nn":
        content.parent["no-contents-entry"] = True


def describe_a_class_once(app, what, name, obj, skip, options):
    """One that ``modkit`` takes from a package with a page of its own is described there."""
    on_top = what == "module" and app.env.docname == "reference/modkit"
    if on_top and inspect.isclass(obj) and _has_page(app, obj.__module__.split(".")[1]):
        return True
    return None


def cover_other_exports(app, what, name, module, options, lines):
    """Autodoc passes over subpackages, and over type aliases that come from another file."""
    if what != "module":
        return
    for export in getattr(module, "__all__", ()):
        value = getattr(module, export)
        if inspect.ismodule(value):
            if not _has_page(app, value.__name__.removeprefix("modkit.")):
                _log.warning("%s is public and has no page in docs/reference", value.__name__)
        elif not (inspect.isclass(value) or inspect.isroutine(value)):
            spelled = stringify_annotation(value, "smart")
            lines += ["", f".. py:type:: {export}", f"   :canonical: {spelled}", ""]
            lines += [f"   {line}" for line in _alias_docstring(export, value)]


def require_a_docstring(app, what, name, obj, options, lines):
    """A method may inherit one, and ``forward`` and ``reference`` are described by their class."""
    if what == "class" and not obj.__module__.startswith("modkit"):
        return  # Autodoc also offers what a file only imports, and drops it later.
    if what in ("method", "property"):
        missing = not (any(lines) or name.endswith((".forward", ".reference")))
    else:
        missing = what != "attribute" and not (obj.__doc__ and any(lines))
    if missing:
        _log.warning("%s is public and has no docstring", name)


def _has_page(app, package):
    return f"reference/{package}" in app.env.found_docs


def _alias_docstring(name, value):
    for home, module in list(sys.modules.items()):
        has_it = home.startswith("modkit.") and vars(module).get(name) is value
        if has_it and (lines := ModuleAnalyzer.for_module(home).find_attr_docs().get(("", name))):
            return lines
    _log.warning("%s is public and has no docstring", name)
    return []


def setup(app):
    app.connect("source-read", unlink_what_the_site_lacks)
    app.connect("autodoc-skip-member", describe_a_class_once)
    app.connect("autodoc-process-signature", show_the_signature)
    app.connect("object-description-transform", list_layers_without_methods)
    app.connect("autodoc-process-docstring", require_a_docstring)
    app.connect("autodoc-process-docstring", cover_other_exports)
