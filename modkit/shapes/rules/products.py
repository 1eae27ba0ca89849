"""Matrix products, contractions and attention."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Shape, Variadic
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.values import Value
from modkit.shapes.rules.layout import joined
from modkit.shapes.rules.op import GiveUp, Op, count, integers, promoted, sequence, sizes
from modkit.shapes.rules.table import rule

_INNER = "equal inner sizes"
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _product(
    op: Op,
    shape: Shape,
    operands: Sequence[Array],
    options: Mapping[str, Value],
    heads: int | None = None,
) -> Array:
    dtype = op.dtype(options.get("preferred_element_type"), promoted(operands))
    return Array(shape, dtypes.loosen(dtype) if dtype.weak else dtype, heads=heads)


@rule(jnp="matmul", linalg="matmul")
def matmul(op: Op, a: Value, b: Value, **options: Value) -> Array:
    left, right = op.array(a), op.array(b)
    batch, (inner,) = op.last(left, 1)
    op.last(right, 1)
    if right.rank == 1:
        op.same(inner, sizes(right.shape)[0], _INNER)
        return _product(op, batch, [left, right], options)
    if right.rank is None and len(right.shape) < 3:
        raise GiveUp
    others, (rows, columns) = op.last(right, 2)
    op.same(inner, rows, _INNER)
    if not batch or not others:
        shape = (*(batch or others), columns)
    elif isinstance(batch[-1], Variadic):
        shape = (Variadic(), columns)
    else:
        shape = (*op.broadcast(batch[:-1], others), batch[-1], columns)
    heads = next((x.heads for x in (right, left) if x.heads is not None and x.heads < -2), None)
    return _product(op, shape, [left, right], options, heads)


@rule(lax="batch_matmul")
def batch_matmul(op: Op, lhs: Value, rhs: Value, **options: Value) -> Array:
    op.same_shape(op.last(op.array(lhs), 2)[0], op.last(op.array(rhs), 2)[0], "equal batch sizes")
    op.operands.clear()
    return matmul(op, lhs, rhs, **options)


@rule(jnp="dot", array="dot")
def dot(op: Op, a: Value, b: Value, **options: Value) -> Array:
    left, right = op.array(a), op.array(b)
    if 0 in (left.rank, right.rank):
        return _product(op, left.shape + right.shape, [left, right], options)
    if right.rank is None or (left.rank is None and len(left.shape) == 1):
        raise GiveUp
    return _contracted(op, left, right, [-1], [-min(right.rank, 2)], options)


@rule(jnp="inner")
def inner(op: Op, a: Value, b: Value, **options: Value) -> Array:
    left, right = op.array(a), op.array(b)
    axes = [-1] if sizes(left.shape) and sizes(right.shape) else []
    return _contracted(op, left, right, axes, axes, options)


@rule(jnp="tensordot", linalg="tensordot")
def tensordot(op: Op, a: Value, b: Value, axes: Value = 2, **options: Value) -> Array:
    left, right = op.array(a), op.array(b)
    if isinstance(axes, int):
        axes = (range(-axes, 0), range(axes))
    op.require(len(sequence(axes)) == 2, "axes for both arrays", axes)
    return _contracted(
        op, left, right, integers(sequence(axes)[0]), integers(sequence(axes)[1]), options
    )


@rule(lax="dot_general")
def dot_general(
    op: Op,
    lhs: Value,
    rhs: Value,
    dimension_numbers: Value,
    precision: Value = None,
    **options: Value,
) -> Array:
    left, right = op.array(lhs), op.array(rhs)
    pairs = [[integers(side) for side in sequence(pair)] for pair in sequence(dimension_numbers)]
    if [len(pair) for pair in pairs] != [2, 2]:
        raise GiveUp
    (a, b), (c, d) = pairs
    op.require(min(a + b + c + d, default=0) >= 0, "dimensions of 0 or more", dimension_numbers)
    op.require(len(c) == len(d), "as many batch dimensions on each side", dimension_numbers)
    result = _contracted(op, left, right, c + a, d + b, options, batch=len(c))
    mixed = dtypes.same(left.dtype, right.dtype) is not True
    return result.replace(dtype=dtypes.ANY) if mixed and op.requested is None else result


def _contracted(
    op: Op,
    left: Array,
    right: Array,
    a: list[int],
    b: list[int],
    options: Mapping[str, Value],
    batch: int = 0,
) -> Array:
    """Pair axes ``a`` with axes ``b``, and sum over all but the first ``batch`` of the pairs."""
    op.require(len(a) == len(b), "as many axes of each array", f"{a} and {b}")
    (first, a), (second, b) = op.axes(left, a), op.axes(right, b)
    pairs = [sizes((first[i], second[j])) for i, j in zip(a, b, strict=True)]
    paired = tuple(op.same(m, n, _INNER) for m, n in pairs)
    free = [
        tuple(size for i, size in enumerate(shape) if i not in axes)
        for shape, axes in ((first, a), (second, b))
    ]
    return _product(op, joined(paired[:batch], *free), [left, right], options)


@rule(jnp="vdot")
def vdot(op: Op, a: Value, b: Value, **options: Value) -> Array:
    left, right = op.array(a), op.array(b)
    op.same(count(left.shape), count(right.shape), "equal numbers of elements")
    return _product(op, (), [left, right], options)


@rule(jnp="vecdot", linalg="vecdot")
def vecdot(op: Op, x1: Value, x2: Value, *, axis: Value = -1, **options: Value) -> Array:
    left, right = op.array(x1), op.array(x2)
    (a, m, b), (c, n, d) = op.axis(left, axis), op.axis(right, axis)
    op.same(m, n, _INNER)
    return _product(op, op.broadcast(a + b, c + d), [left, right], options)


@rule(jnp="outer")
def outer(op: Op, a: Value, b: Value) -> Array:
    left, right = op.array(a), op.array(b)
    return Array((count(left.shape), count(right.shape)), promoted([left, right]), deliberate=True)


@rule(jnp="kron")
def kron(op: Op, a: Value, b: Value) -> Array:
    arrays = [op.array(a), op.array(b)]
    rank = max(len(array.shape) for array in arrays)
    left, right = ((1,) * (rank - len(x.shape)) + sizes(x.shape) for x in arrays)
    return Array((m * n for m, n in zip(left, right, strict=True)), promoted(arrays))


@rule(jnp="cross", linalg="cross")
def cross(op: Op, x1: Value, x2: Value) -> Array:
    arrays = [op.array(x1), op.array(x2)]
    parts = [op.last(array, 1) for array in arrays]
    # Some versions also take vectors in the plane.
    if any(dims.equal(size, 2) is not False for _, (size,) in parts):
        raise GiveUp
    for _, (size,) in parts:
        op.same(size, 3, "vectors of 3")
    return Array((*op.broadcast(*(batch for batch, _ in parts)), 3), promoted(arrays))


@rule(jnp="einsum")
def einsum(op: Op, subscripts: Value, *operands: Value, **options: Value) -> Array:
    if not isinstance(subscripts, str):
        # The other form, of arrays and lists of axes in turn, has no string at all.
        if isinstance(subscripts, Array) and any(isinstance(x, str) for x in operands):
            op.fail("its subscripts first", "an array")
        raise GiveUp
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1)
        output = "..." * ("..." in inputs) + "".join(once)
    terms = []
    for text in [*inputs.split(","), output]:
        if not (match := _TERM.fullmatch(text)):
            raise GiveUp
        terms.append([*match[1], *filter(None, [match[2]]), *match[3]])
    op.name += f' "{subscripts}"'
    return contract(op, terms[:-1], terms[-1], operands, options)


def contract(
    op: Op,
    terms: list[list[str]],
    output: list[str],
    operands: Sequence[Value],
    options: Mapping[str, Value],
) -> Array:
    """An Einstein sum. Each term lists its array's axes by name, perhaps with one ``...``."""
    arrays = [op.array(operand) for operand in operands]
    op.require(len(terms) == len(arrays), f"{len(terms)} arrays", len(arrays))
    named: dict[str, Dim] = {}
    batch: Shape = ()
    heads = None
    for term, array in zip(terms, arrays, strict=True):
        own, rest = _label(op, term, array)
        batch = op.broadcast(batch, rest)
        for name, size in own.items():
            known = named.get(name, size)
            if known != size and 1 not in (known, size):
                size = op.context.broadcast(
                    known, size, op.message(f"one size for {name}", f"{known} and {size}")
                )
            named[name] = known if size == 1 else size
        if (
            array.heads is not None
            and "..." not in term[array.heads :]
            and len(term) >= -array.heads
        ):
            heads = term[array.heads]
    for name in output:
        op.require(name == "..." or name in named, f"an input with the axis {name}")
    op.require(len(set(output)) == len(output), "each output axis once")
    shape = tuple(size for name in output for size in (batch if name == "..." else [named[name]]))
    after = output[output.index(heads) :] if heads in output else ["..."]
    return _product(op, shape, arrays, options, None if "..." in after else -len(after))


def split_ellipsis(op: Op, array: Array, term: Sequence[object]) -> tuple[tuple[Dim, ...], Shape]:
    """The sizes of the axes that a term lists, and the shape that its ``...`` stands for."""
    if "..." not in term:
        return op.ranked(array, len(term)), ()
    front = term.index("...")
    back = len(term) - front - 1
    shape = op.exposed(array, front, back)
    return sizes(shape[:front] + shape[len(shape) - back :]), shape[front : len(shape) - back]


def _label(op: Op, term: list[str], array: Array) -> tuple[dict[str, Dim], Shape]:
    """The size of each named axis, and the shape that ``...`` stands for."""
    names = [name for name in term if name != "..."]
    plain, rest = split_ellipsis(op, array, term)
    own: dict[str, Dim] = {}
    for name, size in zip(names, plain, strict=True):
        if name in own and dims.equal(size, 1) is False and dims.equal(own[name], 1) is False:
            size = op.same(own[name], size, f"one size for {name}")
        elif name in own and own[name] != size:
            raise GiveUp
        own[name] = size
    return own, rest


@rule(nn="dot_product_attention")
def attention(
    op: Op,
    query: Value,
    key: Value,
    value: Value,
    bias: Value = None,
    mask: Value = None,
    **options: Value,
) -> Value:
    if options.get("return_residual", False) is not False:
        raise GiveUp
    arrays = [op.array(x) for x in (query, key, value)]
    op.same_dtype(*arrays)
    if any(array.rank is None for array in arrays):
        return arrays[0]
    q, k, v = (_four_axes(op, array) for array in arrays)
    op.same_shape(k, v, "keys and values of one shape")
    op.same(q[0], k[0], "one batch size")
    op.same(q[3], k[3], "one width per head")
    op.require(k[2] != 0, "at least one key head")
    op.require(dims.equal(q[2] % k[2], 0), "key heads that divide the query heads")
    for extra, kinds in ((bias, ""), (mask, "b")):
        if extra is not None:
            op.broadcast((q[0], q[2], q[1], k[1]), op.array(extra, kinds).shape)
    return arrays[0]


def _four_axes(op: Op, array: Array) -> tuple[Dim, ...]:
    op.require(len(array.shape) <= 4, "(batch, positions, heads, width)")
    return (1,) * (4 - len(array.shape)) + sizes(array.shape)
