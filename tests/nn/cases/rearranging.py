import math

from hypothesis import strategies as st

from tests.nn.registry import Case, Floats, Ints, Layer, cases, mostly, shapes, sizes
from tests.nn.spatial import input_shape, rank_of, ranked


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


@cases("Unfold", "Fold")
def patches(draw, name):
    window, gaps, margins, steps = map(draw, (pairs(1, 3), pairs(1, 2), pairs(0, 2), pairs(1, 3)))
    *batch, channels, height, width = shape = input_shape(draw, 2, smallest=3)
    if name == "Unfold":
        return Case(Layer(name, window, gaps, margins, steps), [Floats(*shape)])
    count = math.prod(
        max(1, (size + 2 * margin - gap * (k - 1) - 1) // step + 1)
        for size, k, gap, margin, step in zip(shape[-2:], window, gaps, margins, steps, strict=True)
    )
    x = Floats(*batch, draw(mostly(channels * math.prod(window))), draw(mostly(count)))
    return Case(Layer(name, (height, width), window, gaps, margins, steps), [x])


@cases(*ranked("MaxUnpool"), examples=6)
def max_unpool(draw, name):
    rank, window = rank_of(name), draw(st.integers(2, 3))
    stride, padding = draw(st.sampled_from([None, 1, 2])), draw(st.integers(0, 1))
    shape, keywords = input_shape(draw, rank, smallest=2, largest=3), {}
    full = [(size - 1) * (stride or window) + window - 2 * padding for size in shape[-rank:]]
    if draw(st.booleans()):
        keywords["output_size"] = full = [size + draw(st.integers(0, 1)) for size in full]
    places = Ints(*shape[:-1], draw(mostly(shape[-1])), high=math.prod(full))
    return Case(Layer(name, window, stride, padding), [Floats(*shape), places], keywords)


@cases("ChannelShuffle", examples=6)
def channel_shuffle(draw, name):
    groups = draw(sizes)
    channels = draw(mostly(groups * draw(sizes)))
    return Case(Layer(name, groups), [Floats(2, channels, *draw(mostly(draw(shapes(1, 2)), ())))])
