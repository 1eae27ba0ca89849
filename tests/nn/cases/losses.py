from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from tests.nn.registry import (
    Case,
    Choices,
    Floats,
    Ints,
    Layer,
    cases,
    mostly,
    rarely,
    shapes,
    sizes,
)

MODERN = [{}, {"reduction": "none"}, {"reduction": "sum"}]
reductions = st.sampled_from(
    [*MODERN, {"reduction": "max"}, {"size_average": False}, {"reduce": False}, *MODERN]
)


def factors(*shape):
    return Floats(*shape, low=0.2, high=2)


def elementwise_case(draw, layer, make_input, make_target, shape):
    """Now and then the target has an axis that would broadcast, which only modkit refuses."""
    spoiled = draw(rarely())
    target = make_target(*shape, 1) if spoiled else make_target(*shape)
    return Case(layer, [make_input(*shape), target], stricter=spoiled)


@cases("CrossEntropyLoss", "NLLLoss", examples=25)
def labelled(draw, name):
    classes, outer = draw(sizes), draw(shapes(1, 3) | st.just(()))
    shape = (*outer[:1], classes, *outer[1:])
    options = dict(draw(reductions))
    if draw(st.booleans()):
        options["weight"] = factors(draw(mostly(classes)))
    if name == "CrossEntropyLoss" and draw(st.booleans()):
        options["label_smoothing"] = draw(st.sampled_from([0.1, 1.0, 1.5, 0.3]))
    if name == "CrossEntropyLoss" and draw(rarely(3)):
        return Case(Layer(name, **options), [Floats(*shape), Floats(*shape, low=0, high=1)])
    options["ignore_index"] = ignored = draw(st.sampled_from([-100, -1, 0]))
    labels = Ints(*draw(mostly(outer, (*outer, 2))), low=-1 if ignored == -1 else 0, high=classes)
    return Case(Layer(name, **options), [Floats(*shape, scale=3), labels])


@cases("MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss", examples=8)
def regression(draw, name):
    options = dict(draw(st.sampled_from(MODERN) if name == "HuberLoss" else reductions))
    if name in ("SmoothL1Loss", "HuberLoss"):
        width = draw(st.sampled_from([1.0, 0.5, 0.0, -1.0, 2.0]))
        options["delta" if name == "HuberLoss" else "beta"] = width

    def halves(*shape):
        return Choices(*shape, among=[-1, 0, 0.5, 1, 2.3])

    return elementwise_case(draw, Layer(name, **options), halves, halves, draw(shapes()))


def probabilities(*shape):
    return Floats(*shape, low=0.01, high=0.99)


@cases("BCELoss", "BCEWithLogitsLoss")
def binary(draw, name):
    shape, options = draw(shapes()), dict(draw(reductions))
    for option in ("weight",) if name == "BCELoss" else ("weight", "pos_weight"):
        if draw(st.booleans()):
            options[option] = factors(*shape[draw(st.integers(0, len(shape))) :])

    def logits(*shape):
        return Choices(*shape, among=[0, -0.7, 2.1, -120, 120])

    def targets(*shape):
        return Choices(*shape, among=[0, 1, 0.3])

    inputs = probabilities if name == "BCELoss" else logits
    return elementwise_case(draw, Layer(name, **options), inputs, targets, shape)


@cases("KLDivLoss")
def kl_divergence(draw, name):
    options = draw(reductions | st.just({"reduction": "batchmean"}))
    logs = draw(st.booleans())
    layer = Layer(name, log_target=logs, **options)
    return elementwise_case(draw, layer, Floats, Floats if logs else probabilities, draw(shapes()))


@cases("CosineEmbeddingLoss", "MarginRankingLoss", examples=8)
def pairs(draw, name):
    layer = Layer(name, draw(st.sampled_from([0.0, 0.5, -0.5])), **draw(reductions))
    outer = draw(shapes(0, 1) | shapes(0, 2))
    shape = (*outer, draw(sizes) + 1) if name == "CosineEmbeddingLoss" else outer
    spoiled = draw(rarely())
    signs = Choices(*outer, *[1] * spoiled, among=[-1, 1])
    return Case(layer, [Floats(*shape), Floats(*shape), signs], stricter=spoiled, constant=(2,))


@cases("TripletMarginLoss")
def triplets(draw, name):
    margin, p = draw(mostly(1.5, 0.0)), draw(st.sampled_from([2.0, 1.0, 3.0, float("inf")]))
    layer = Layer(name, margin, p, swap=draw(st.booleans()), **draw(reductions))
    shape = draw(shapes(1, 3))
    anchor = draw(mostly(shape, (1, *shape[1:]), 3))
    return Case(layer, [Floats(*anchor), Floats(*shape), Floats(*draw(mostly(shape, (2, *shape))))])


@cases("CTCLoss", examples=12)
def ctc(draw, name):
    classes, width, lenient = draw(st.integers(2, 4)), draw(st.integers(1, 3)), draw(st.booleans())
    outer = draw(shapes(1, 1) | st.just(()))
    # Without zero_infinity every target must fit, because PyTorch's gradient is otherwise NaN.
    fewest = 1 if lenient else 2 * width
    steps, blank = fewest + draw(st.integers(0, 4)), draw(st.sampled_from([0, classes - 1]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    frames, lengths = rng.integers(fewest, steps + 1, outer), rng.integers(0, width + 1, outer)
    padded = bool(outer) and draw(st.booleans())
    shape = (*outer, width) if padded else (int(lengths.sum()),)
    targets = Ints(*shape, low=int(blank == 0), high=classes - int(blank != 0))
    if outer and draw(st.booleans()):
        frames, lengths = tuple(frames.tolist()), tuple(lengths.tolist())
    else:
        frames, lengths = np.asarray(frames), np.asarray(lengths)
    layer = Layer(
        name, draw(mostly(blank, classes)), zero_infinity=lenient, **draw(st.sampled_from(MODERN))
    )
    return Case(layer, [Floats(steps, *outer, classes, low=-4, high=0), targets, frames, lengths])


@cases("TripletMarginWithDistanceLoss", examples=6)
def triplets_by_distance(draw, name):
    distance = draw(
        st.sampled_from([None, Layer("CosineSimilarity"), Layer("PairwiseDistance", 1)])
    )
    options = {"margin": draw(mostly(1.5, 0.0)), "swap": draw(st.booleans())}
    layer = Layer(name, distance_function=distance, **options, **draw(st.sampled_from(MODERN)))
    shape = (draw(sizes), draw(sizes) + 1)
    return Case(layer, [Floats(*shape), Floats(*shape), Floats(*draw(mostly(shape, (2, *shape))))])


@cases("HingeEmbeddingLoss", "SoftMarginLoss", examples=6)
def signed(draw, name):
    margin = [draw(st.sampled_from([1.0, 0.3]))] if name == "HingeEmbeddingLoss" else []

    def signs(*shape):
        return Choices(*shape, among=[-1, 1])

    layer = Layer(name, *margin, **draw(reductions))
    return replace(elementwise_case(draw, layer, Floats, signs, draw(shapes())), constant=(1,))


@cases("MultiLabelSoftMarginLoss", examples=6)
def multilabel_soft_margin(draw, name):
    shape, options = draw(shapes(1, 3)), dict(draw(reductions))
    if draw(st.booleans()):
        options["weight"] = factors(shape[-1])
    return elementwise_case(draw, Layer(name, **options), Floats, probabilities, shape)


@cases("MultiMarginLoss")
def multi_margin(draw, name):
    classes, outer, options = draw(sizes), draw(shapes(0, 1)), dict(draw(reductions))
    if draw(st.booleans()):
        options["weight"] = factors(draw(mostly(classes)))
    layer = Layer(name, draw(st.sampled_from([1, 2, 3, 2, 1])), 0.7, **options)
    labels = Ints(*draw(mostly(outer, (*outer, 2))), high=classes)
    return Case(layer, [Floats(*outer, classes), labels])


@cases("MultiLabelMarginLoss", examples=8)
def multilabel_margin(draw, name):
    shape = (*draw(mostly(draw(shapes(0, 1)), (2, 2))), draw(sizes) + 1)
    labels = Ints(*shape[:-1], draw(mostly(shape[-1])), low=-1, high=shape[-1])
    return Case(Layer(name, **draw(reductions)), [Floats(*shape), labels])


@cases("PoissonNLLLoss", examples=8)
def poisson(draw, name):
    logs = draw(st.booleans())

    def counts(*shape):
        return Choices(*shape, among=[0.5, 1, 2, 7])

    layer = Layer(name, logs, draw(st.booleans()), **draw(reductions))
    return elementwise_case(draw, layer, Floats if logs else factors, counts, draw(shapes()))


@cases("GaussianNLLLoss")
def gaussian(draw, name):
    shape, options = draw(shapes(1, 3)), draw(st.sampled_from(MODERN))
    layer = Layer(name, full=draw(st.booleans()), eps=draw(st.sampled_from([1e-6, 1.0])), **options)
    spread = draw(st.sampled_from([shape, shape[:-1], (*shape, 2), (1, *shape[1:]), None]))
    return Case(
        layer, [Floats(*shape), Floats(*shape), 0.5 if spread is None else factors(*spread)]
    )


@cases("LinearCrossEntropyLoss", examples=14)
def linear_cross_entropy(draw, name):
    features, classes = draw(sizes), draw(st.sampled_from([3, 1, 37, 50]))
    batch, inner = draw(shapes(1, 1) | shapes(0, 2)), draw(st.just(()) | shapes(0, 2))
    options = {"out_features": inner, "bias": draw(st.booleans()), **draw(st.sampled_from(MODERN))}
    options["label_smoothing"] = draw(st.sampled_from([0.0, 0.2]))
    if draw(st.booleans()):
        options["weight"] = factors(draw(mostly(classes)))
    if draw(rarely(3)):
        target = Floats(*batch, classes, *inner, low=0, high=1)
    else:
        options["ignore_index"] = ignored = draw(st.sampled_from([None, -1]))
        target = Ints(*batch, *inner, low=ignored or 0, high=classes)
    layer = Layer(name, features, classes, **options)
    return Case(layer, [Floats(*batch, draw(mostly(features))), target])


@cases("AdaptiveLogSoftmaxWithLoss", examples=5)
def adaptive_softmax(draw, name):
    cutoffs = draw(mostly(draw(st.sampled_from([[2, 5], [3], [1, 2, 8]])), [5, 2]))
    layer, batch = Layer(name, 8, 9, cutoffs, 2.0, draw(st.booleans())), draw(shapes(0, 1))
    return Case(layer, [Floats(*batch, draw(mostly(8))), Ints(*batch, high=9)])
