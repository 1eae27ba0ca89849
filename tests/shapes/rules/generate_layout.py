"""Arguments for the functions that make, rearrange, join and index arrays."""

import math

from modkit.shapes.domain.values import External
from tests.shapes.rules.cases import FLOATS, INTEGERS, MIXED, call, generate, generates


def new_shape(g):
    return (
        g.one((2, -1), (2, 1.5), g.floats((2,)), (2, (3, 4)), (2, g.integers((3,))))
        if g.fault()
        else g.one(g.shape(), list(g.shape()), g.size())
    )


def nested(g, shape):
    return [nested(g, g.like(shape[1:])) for _ in range(shape[0])] if shape else g.one(1, 2, 0.5)


generate(
    lambda g: call(new_shape(g), **g.maybe(dtype=3 if g.fault() else g.dtype())),
    jnp="zeros ones empty",
)
generate(
    lambda g: call(s := g.shape(), g.one(1, 0.5, g.array(g.stretching(s))), g.one(None, g.dtype())),
    jnp="full",
)
generate(lambda g: call(g.shape(), g.one(1, 0.5), g.one(None, g.dtype())), lax="full")
generate(
    lambda g: call(g.array(), **g.maybe(dtype=g.dtype(), shape=g.shape())),
    jnp="zeros_like ones_like empty_like",
)
generate(lambda g: call(g.array(), 1, **g.maybe(dtype=g.dtype())), jnp="full_like", lax="full_like")
generate(
    lambda g: call(
        g.one(g.array(), nested(g, g.shape(0, 2)), [x := g.array(), g.array(g.like(x.shape))]),
        **g.maybe(dtype=g.dtype()),
    ),
    jnp="array asarray",
)
generate(
    lambda g: call(g.one(1, g.floats(), [1, 0])),
    jnp="""bool_ bfloat16 float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64
    complex64 complex128""",
)


@generates(jnp="arange")
def arange(g):
    bounds = (g.randint(0, 4), g.randint(-2, 9), g.one(1, 2, 3, -1, 0.5))
    return call(*bounds[: g.randint(1, 3)], **g.maybe(dtype=g.dtype(FLOATS)))


generate(
    lambda g: call(g.one(1, g.floats((2,))), g.floats(g.stretching((2,))), **g.maybe(num=g.size())),
    jnp="linspace logspace geomspace",
)
generate(lambda g: call(*g.shape(1, 2), **g.maybe(k=1, dtype=g.dtype())), jnp="eye tri")
generate(lambda g: call(g.size()), jnp="identity hanning hamming blackman bartlett")
generate(lambda g: call(g.dtype(INTEGERS), g.size()), lax="iota")
generate(lambda g: call("int32", (x := g.some()).shape, g.dimension(x)), lax="broadcasted_iota")
generate(lambda g: call(g.shape(1)), jnp="indices")
generate(
    lambda g: call(*(g.array(g.like((n,))) for n in g.shape(1)), **g.maybe(indexing="ij")),
    jnp="meshgrid",
)
generate(lambda g: call(g.some(2), g.randint(-2, 2)), jnp="tril triu")
generate(lambda g: call(g.array(), g.randint(-2, 2)), jnp="diag")
generate(
    lambda g: call(x := g.some(2), g.randint(-2, 2), *g.one((), g.axes(x, 2))),
    jnp="diagonal trace",
    array="diagonal trace",
)
generate(lambda g: call(g.array()), jnp="shape ndim size")
generate(
    lambda g: call(s := g.shape(), g.stretching(s)), jnp="broadcast_shapes", lax="broadcast_shapes"
)
generate(lambda g: call(g.array(), g.one(g.array(), 1, 0.5, g.dtype())), jnp="result_type")
generate(lambda g: call(g.dtype(), g.dtype()), exact=False, jnp="promote_types")
generate(lambda g: call(g.dtype()), jnp="dtype", jax="dtypes.canonicalize_dtype")
generate(
    lambda g: call(
        g.array().dtype,
        External(
            "jax.numpy." + g.one("floating", "integer", "inexact", "number", "bool_", "int32")
        ),
    ),
    jnp="issubdtype",
    jax="dtypes.issubdtype",
)
generate(lambda g: call(g.dtype(FLOATS)), exact=False, jnp="finfo")
generate(lambda g: call(g.dtype(INTEGERS)), jnp="iinfo")
generate(lambda g: call(g.array(g.like((1,) * g.randint(0, 2)))), exact=False, array="item")
generate(lambda g: call(g.array()), array="block_until_ready")


def regrouped(g, shape):
    """Another shape with as many elements."""
    left, sizes = math.prod(shape), []
    for _ in range(g.randint(0, 3)):
        sizes.append(g.choice([n for n in range(1, left + 1) if left % n == 0]))
        left //= sizes[-1]
    return g.like((*sizes, left))


def with_free_size(g, shape):
    return tuple(-1 if g.random() < 0.25 else size for size in shape)


generate(lambda g: call(x := g.array(), with_free_size(g, regrouped(g, x.shape))), jnp="reshape")
generate(lambda g: call(x := g.array(), regrouped(g, x.shape)), lax="reshape")


@generates(array="reshape")
def reshape_method(g):
    x = g.array()
    shape = with_free_size(g, regrouped(g, x.shape))
    return call(x, *g.one(shape, [shape]))


generate(
    lambda g: call(g.array()),
    jnp="matrix_transpose atleast_1d atleast_2d atleast_3d",
    linalg="matrix_transpose",
)
generate(lambda g: call(x := g.some(), g.axis(x), g.one(None, g.axis(x))), lax="collapse")
generate(lambda g: call(x := g.some(), g.axes(x, g.near(x.rank))), lax="transpose")
generate(lambda g: call(g.some(2), tuple(g.sample(range(3), 3))), jnp="permute_dims")
generate(lambda g: call(x := g.some(), g.one(None, g.axes(x, g.near(x.rank)))), jnp="transpose")
generate(
    lambda g: call(x := g.some(), *g.one((), order := g.axes(x, x.rank), [order])),
    array="transpose",
)
generate(lambda g: call(x := g.some(), g.axis(x), g.axis(x)), jnp="swapaxes", array="swapaxes")
generate(
    lambda g: call(x := g.some(2, 4), *g.one((g.axis(x), g.axis(x)), (g.axes(x, 2), g.axes(x, 2)))),
    jnp="moveaxis",
)
generate(lambda g: call(x := g.some(2), g.randint(0, 3), g.axes(x, 2)), jnp="rot90")


def with_unit_axes(g):
    return g.array([g.one(1, 1, 3) for _ in range(g.randint(1, 4))])


generate(
    lambda g: call(x := with_unit_axes(g), g.one(None, g.axis(x), g.axes(x))),
    jnp="squeeze",
    array="squeeze",
)
generate(lambda g: call(x := with_unit_axes(g), g.axes(x, 1)), lax="squeeze")
generate(
    lambda g: call(x := g.array(), g.one(g.axis(x, 1), (g.axis(x, 2), g.axis(x, 2)))),
    jnp="expand_dims",
)
generate(lambda g: call(x := g.array(), (g.axis(x, 1),)), lax="expand_dims")
generate(lambda g: call(g.array(g.stretching(s := g.shape())), s), jnp="broadcast_to")
generate(lambda g: call(x := g.array(), g.array(g.stretching(x.shape))), jnp="broadcast_arrays")
generate(lambda g: call(g.array(), g.shape(1)), lax="broadcast", jnp="resize")


@generates(lax="broadcast_in_dim")
def broadcast_in_dim(g):
    shape = g.shape(1, 4)
    places = sorted(g.sample(range(len(shape)), g.randint(1, len(shape))))
    return call(g.array(g.like([g.one(1, shape[i]) for i in places])), shape, tuple(places))


def parts(g, shape, axis, names=MIXED):
    """Arrays that differ only along one axis."""
    free = axis % len(shape) if shape else None
    return [
        g.array(g.like([g.size() if i == free else n for i, n in enumerate(shape)]), names)
        for _ in range(g.randint(1, 3))
    ]


@generates(jnp="concatenate concat")
def concatenate(g):
    x = g.some()
    axis = g.axis(x)
    return call(parts(g, x.shape, axis), axis=g.one(axis, axis, axis, None, g.floats((2,))))


generate(
    lambda g: call(parts(g, (x := g.some()).shape, d := g.dimension(x), "int32"), d),
    lax="concatenate",
)
generate(
    lambda g: call(x := g.some(), parts(g, x.shape, a := g.axis(x))[0], g.one(a, None)),
    jnp="append",
)
generate(lambda g: call((x := g.array(), g.array(g.like(x.shape))), axis=g.axis(x, 1)), jnp="stack")
generate(
    lambda g: call([x := g.array(), *parts(g, x.shape, g.randint(0, 2))[:1], x]),
    jnp="hstack vstack dstack column_stack",
)
generate(lambda g: call(x := g.some(), axis=g.axis(x)), jnp="unstack")


def sections(g):
    # Versions of JAX differ on an index that is past the end.
    return g.one(1, 2, 2, 3, [1], (0, 1))


generate(
    lambda g: call(x := g.some(), *g.one((sections(g), g.axis(x)), ([1, *x.shape[:1]], 0))),
    jnp="split array_split",
)
generate(lambda g: call(g.some(1, 4), sections(g)), jnp="vsplit hsplit dsplit")
generate(
    lambda g: call(x := g.array(g.shape(1)), (1, g.near(x.shape[-1] - 1)), x.rank - 1), lax="split"
)
generate(lambda g: call(g.array(), g.one(g.size(), g.shape())), jnp="tile")
generate(
    lambda g: call(x := g.some(), g.size(), **g.maybe(axis=g.axis(x), total_repeat_length=7)),
    jnp="repeat",
    array="repeat",
)


@generates(jnp="pad")
def pad(g):
    x = g.array(g.shape(1), FLOATS)
    pairs = [(g.randint(-g.fault(), 2), g.randint(0, 2)) for _ in range(g.near(x.rank))]
    widths = g.one(1, (2,), (1, 2), [(1, 2)], pairs, pairs, pairs)
    return call(x, widths, **g.maybe(mode=g.one("edge", "reflect", "wrap")))


@generates(lax="pad")
def lax_pad(g):
    x = g.floats()
    config = [(g.randint(-2, 2), g.randint(0, 2), g.randint(0, 1)) for _ in range(g.near(x.rank))]
    return call(x.replace(dtype=g.array(names=FLOATS).dtype), g.one(0.0, 0, g.floats(())), config)


def subscript(g, x):
    def end():
        return g.one(None, None, g.randint(-7, 7))

    shared = g.shape(0, 2)
    items = []
    for size in (*x.shape, 1)[: g.randint(0, x.rank) + g.fault()]:
        part = slice(end(), end(), g.one(None, None, 2, -1, -3))
        gather = g.one(g.integers(g.stretching(shared)), [0, 0])
        items.append(g.one(slice(None), part, part, g.randrange(-size, size), gather))
    for extra in (None, None, ...):
        if g.random() < 0.3:
            items.insert(g.randint(0, len(items)), extra)
    return items[0] if len(items) == 1 and g.flag() else tuple(items)


generate(lambda g: call(x := g.some(1, 4), subscript(g, x)), array="__getitem__", at="get")


@generates(at="set add subtract multiply mul divide power min max")
def update(g):
    x = g.floats(g.shape(2))
    if g.flag():
        return call(x, subscript(g, x), g.one(1.0, g.floats(g.shape(0, 1))))
    return call(x, g.one(0, g.integers((2,))), g.floats(g.stretching(x.shape[1:])))


generate(
    lambda g: call(x := g.some(), g.integers(), g.one(None, g.axis(x))), jnp="take", array="take"
)


def along_axis(g):
    x = g.floats(g.shape(1))
    axis = g.axis(x)
    return x, parts(g, [g.one(1, n, n) for n in x.shape], axis, "int32")[0], axis


generate(lambda g: call(*along_axis(g)), jnp="take_along_axis")
generate(
    lambda g: call(*(both := along_axis(g))[:2], 1.0, both[2], inplace=False), jnp="put_along_axis"
)
generate(lambda g: call(g.some(), size=g.size()), jnp="nonzero flatnonzero", array="nonzero")


def inside(g, x):
    return g.like([g.randint(1, size) for size in x.shape])


generate(lambda g: call(x := g.some(), [0] * g.near(x.rank), inside(g, x)), lax="dynamic_slice")
generate(
    lambda g: call(x := g.some(), g.array((), "int32"), g.randint(1, 3), g.axis(x)),
    lax="dynamic_slice_in_dim",
)
generate(
    lambda g: call(x := g.some(), g.randint(-3, 3), g.axis(x), g.flag()),
    lax="dynamic_index_in_dim index_in_dim",
)
generate(
    lambda g: call(x := g.floats(), g.array(inside(g, x), FLOATS[:3]), [0] * g.near(x.rank)),
    lax="dynamic_update_slice",
)
generate(
    lambda g: call(x := g.floats(g.shape(1)), g.floats(inside(g, x)), 0, g.axis(x)),
    lax="dynamic_update_slice_in_dim",
)
generate(
    lambda g: call(
        x := g.some(), [g.near(0) for _ in x.shape], inside(g, x), g.one(None, [2] * x.rank)
    ),
    lax="slice",
)
generate(
    lambda g: call(x := g.some(), g.one(None, 1, -2), g.one(None, 3, -1), g.one(1, 2), g.axis(x)),
    lax="slice_in_dim",
)
generate(lambda g: call(g.array(), *[1] * g.fault()), jnp="ravel", array="ravel flatten")
generate(
    lambda g: call(g.size(), g.randint(-3, 3), g.one(None, g.size())),
    jnp="tril_indices triu_indices",
)
generate(lambda g: call(g.array(), size=g.size()), jnp="unique")
generate(lambda g: call(g.some(), size=g.size()), jnp="argwhere")
generate(lambda g: call(g.array(names="int32"), g.shape(1)), jnp="unravel_index")
generate(
    lambda g: call(x := g.floats(g.shape(1)), g.floats(g.like(x.shape[1:])), 0, 0),
    lax="dynamic_update_index_in_dim",
)
