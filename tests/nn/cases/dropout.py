from hypothesis import strategies as st

from tests.nn.registry import Case, Floats, Layer, cases, shapes
from tests.nn.spatial import rank_of, ranked


@cases("Dropout", *ranked("Dropout"), examples=4)
def dropout(draw, name):
    p = draw(st.sampled_from([0.5, 0, 1.0, 0.1, 1.5]))
    if name == "Dropout":
        shape = draw(shapes())
    else:
        rank = rank_of(name)
        shape = draw(shapes(rank + 2 if rank == 2 else rank + 1, rank + 2))
    return Case(Layer(name, p, draw(st.booleans())), [Floats(*shape)], random=0 < p < 1)


@cases("AlphaDropout", "FeatureAlphaDropout", examples=4)
def alpha_dropout(draw, name):
    p = draw(st.sampled_from([0.5, 0, 1.0, 0.1, 1.5]))
    shape = draw(shapes(0 if name == "AlphaDropout" else 2, 4))
    return Case(Layer(name, p), [Floats(*shape)], random=0 < p < 1)
