"""The full names by which mypy knows the parts of modkit that the plugin handles."""

MODULE = "modkit.core.module.base.Module"
HOLDER = "modkit.core.holder.ModuleHolder"
HOLDER_METHODS = ("compiled", "empty", "is_empty", "reset")
"""The holder's own methods, which raise if the module has a member of the same name."""
SEQUENTIAL = "modkit.nn.containers.Sequential"
TYPED = "modkit.core.module.call_types"
STANDS_FOR = f"{TYPED}.StandsFor"
TRAITS = "modkit.core.traits.queries"
RETURN_TYPE_OF_FORWARD = f"{TRAITS}.ReturnTypeOfForward"
SUPER_INIT = "__init__ of ModuleHolder"
"""A call through ``super()`` has no full name: mypy passes the one that it shows in messages."""
