"""The mypy plugin: ``plugins = modkit.mypy_plugin``. It imports no JAX."""

from .digests import changed_data_files, package_digest


def plugin(version: str) -> type:
    """mypy's entry point."""
    from .routing import ModkitPlugin, require_hooks  # `shape_worker` must run without mypy

    require_hooks(version)
    return ModkitPlugin


def __getattr__(name: str) -> str:
    # mypy hashes only this file, and reads `__version__`. The daemon reads it again on every run,
    # and restarts when it has changed, which is the only way to tell it of an edited config file.
    if name == "__version__":
        return " ".join([package_digest(), *changed_data_files()])
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
