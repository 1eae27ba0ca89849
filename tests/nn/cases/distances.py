import math

from hypothesis import strategies as st

from tests.nn.registry import Case, Floats, Layer, cases, shapes


@cases("CosineSimilarity", "PairwiseDistance", examples=8)
def distance(draw, name):
    shape = draw(shapes(1, 3))
    other = draw(st.sampled_from([shape, shape[1:], (*shape[:-1], 7), (1, *shape[1:])]))
    if name == "CosineSimilarity":
        layer = Layer(name, draw(st.sampled_from([-1, 1, 0])))
    else:
        layer = Layer(name, draw(st.sampled_from([2, 1, 3, math.inf])), keepdim=draw(st.booleans()))
    return Case(layer, [Floats(*shape), Floats(*other)])
