"""torchvision: its datasets' samples, what its transforms (v1 and v2) do, and its ResNets."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

from modkit.shapes.dialects.PIL import Image, image, pair
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.dialects.torch.data import DATASET
from modkit.shapes.dialects.torch.module import MODULE
from modkit.shapes.dialects.torch.tensors import INT64, TORCH
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, Variadic, show
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import Either, Instance, Partial, Text, has_run
from modkit.shapes.domain.values import UNKNOWN, External, Value
from modkit.shapes.eval import attributes, classes, comparisons, external, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, implements
from modkit.shapes.rules.op import read_dtype
from modkit.shapes.state.escape import escape
from modkit.shapes.state.joins import element_of, is_vague

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_UINT8 = dtypes.NAMED["uint8"]
_SPLIT, _TRAIN = "root split transform target_transform", "root train transform target_transform"
# For each dataset: its first parameters, then its channels, side and classes where they are fixed.
DATASETS: dict[str, tuple[str, int, int | None, int | None]] = {
    "MNIST FashionMNIST KMNIST": (_TRAIN, 1, 28, 10),
    "EMNIST": ("root split", 1, 28, None),
    "USPS": (_TRAIN, 1, 16, None),
    "CIFAR10": (_TRAIN, 3, 32, 10),
    "CIFAR100": (_TRAIN, 3, 32, 100),
    "SVHN": (_SPLIT, 3, 32, None),
    "STL10": ("root split folds transform target_transform", 3, 96, None),
    "EuroSAT": ("root transform target_transform", 3, 64, None),
    "Food101 Flowers102 GTSRB StanfordCars": (_SPLIT, 3, None, None),
    "LSUN": ("root classes transform target_transform", 3, None, None),
    "ImageNet": ("root split", 3, None, None),
    "ImageFolder": ("root transform target_transform loader", 3, None, None),
    "FakeData": ("size image_size num_classes transform target_transform", 3, 224, None),
}


def _start(
    entry: tuple[str, int, int | None, int | None],
    m: Machine,
    self: Instance,
    /,
    *args: Value,
    **named: Value,
) -> None:
    parameters, channels, side, labels = entry
    given = dict(zip(parameters.split(), args, strict=False)) | named
    default = UNKNOWN if has_run(args) or not all(map(str.isidentifier, named)) else None
    sample: Value = image(channels, *pair((side, side)))
    if "image_size" in given or (default and "image_size" in parameters):
        size = given.get("image_size", UNKNOWN)
        known = isinstance(size, tuple | list) and len(size) == 3 and not has_run(size)
        given_sizes = size if known and isinstance(size, tuple | list) else ()
        sample = image(pair(given_sizes[:2])[0], *pair(given_sizes[1:])) if known else UNKNOWN
    attrs = {name: given.get(name, default) for name in ("transform", "target_transform")}
    attrs["_image"] = UNKNOWN if "loader" in given else sample
    attrs["_length"] = given.get("size", 1000) if "size" in parameters else UNKNOWN
    if labels is not None:
        count = dims.unknown_size()
        data = Array((count, *cast(Image, sample).array.shape), _UINT8, library=NUMPY)
        attrs |= {"classes": m.heap.new([Text()] * labels), "data": data}
        if channels == 1:
            attrs |= {"data": TORCH.adopt(data), "targets": Array((count,), INT64, library=TORCH)}
    for name, value in attrs.items():
        m.heap.set(self.attrs, name, value)


def _item(m: Machine, self: Instance, index: Value) -> Value:
    def transformed(name: str, value: Value) -> Value:
        transform = attributes.get(m, self, name)
        absent = comparisons.identical(transform, None)
        return m.branch(absent, lambda: value, lambda: m.call(m.facts.resolve(transform), value))

    sample = transformed("transform", attributes.get(m, self, "_image"))
    return sample, transformed("target_transform", dims.unknown_size())


def _length(m: Machine, self: Instance) -> Value:
    length = attributes.get(m, self, "_length")
    return length if isinstance(length, Dim) else dims.unknown_size()


_METHODS: dict[str, Callable[..., Value]] = {"__getitem__": _item, "__len__": _length}
for _names, _entry in DATASETS.items():
    for _name in _names.split():
        _methods = _METHODS | {"__init__": partial(_start, _entry)}
        CLASSES[f"torchvision.datasets.{_name}"] = NativeClass(_methods, (DATASET,))

_Sizes = tuple[Dim, Dim, Dim]


def _sizes(m: Machine, x: Value) -> _Sizes:
    """The channels, height and width of an image or a tensor."""
    if isinstance(x, Image):
        return x.sizes
    shape = x.shape if type(x) is Array and x.library is TORCH else ()
    ends = [n if isinstance(n, Dim) else dims.unknown_size() for n in (None,) * 3 + shape]
    return ends[-3], ends[-2], ends[-1]


def _with_sizes(x: Value, sizes: _Sizes) -> Value:
    if isinstance(x, Image):
        return image(*sizes)
    if type(x) is not Array or x.library is not TORCH:
        return UNKNOWN
    if x.rank is None:
        kept = 3 if len(x.shape) > 3 and type(x.shape[-3]) is not Variadic else 2
        return x.replace((Variadic(), *sizes[-kept:]))
    return x.replace((*x.shape[:-3], *sizes)[-x.rank :])


def _square(size: Value) -> tuple[Dim, Dim]:
    one = size[0] if isinstance(size, tuple | list) and len(size) == 1 else size
    return (one, one) if isinstance(one, Dim) else pair(size)


def _crop(m: Machine, x: Value, size: Value, *args: Value, **named: Value) -> Value:
    return _with_sizes(x, (_sizes(m, x)[0], *_square(size)))


def _random_crop(m: Machine, x: Value, size: Value, padding: Value = None, **named: Value) -> Value:
    padded = _sizes(m, x if padding is None else _pad(m, x, padding))[1:]
    too_large = any(dims.less(a, b) for a, b in zip(padded, _square(size), strict=True))
    if too_large and named.get("pad_if_needed", False) is False:
        m.fail(f"RandomCrop cannot cut {show(_square(size))} from an image of {show(padded)}")
    return _crop(m, x, size)


def _resize(m: Machine, x: Value, size: Value, *args: Value, **named: Value) -> Value:
    channels, height, width = _sizes(m, x)
    size = size[0] if isinstance(size, tuple | list) and len(size) == 1 else size
    if not isinstance(size, Dim):
        return _with_sizes(x, (channels, *pair(size)))
    # One number is the shorter side, and the other keeps its proportion.
    if len(args) > 1 or "max_size" in named or dims.less(height, width) is None:
        return _with_sizes(x, (channels, *pair(UNKNOWN)))
    short = dims.minimum(height, width)
    sides = [dims.unknown_size() if is_vague(n) else size * n // short for n in (height, width)]
    return _with_sizes(x, (channels, sides[0], sides[1]))


def _pad(m: Machine, x: Value, padding: Value, *args: Value, **named: Value) -> Value:
    channels, height, width = _sizes(m, x)
    amounts = list(padding) if isinstance(padding, tuple | list) else [padding]
    if len(amounts) not in (1, 2, 4) or not all(isinstance(n, Dim) for n in amounts):
        return _with_sizes(x, (channels, *pair(UNKNOWN)))
    left, top, right, bottom = cast(list[Dim], amounts * 4)[:4]
    return _with_sizes(x, (channels, height + top + bottom, width + left + right))


def _grey(m: Machine, x: Value, num_output_channels: Value = 1) -> Value:
    channels, height, width = _sizes(m, x)
    unsure = num_output_channels != 1 and type(x) is Array and channels != 3  # v1 keeps 1 channel.
    return _with_sizes(x, (pair((UNKNOWN if unsure else num_output_channels, 0))[0], height, width))


def _rotate(m: Machine, x: Value, *args: Value, **named: Value) -> Value:
    return _crop(m, x, UNKNOWN) if len(args) > 2 or named.get("expand", False) else x


def _to_tensor(scales: bool, m: Machine, x: Value) -> Value:
    if type(x) is Array and x.library is TORCH:
        return x
    if type(x) is Array and x.library is NUMPY:
        x = Image(x, "")
    if not isinstance(x, Image):
        return Array(_sizes(m, x), library=TORCH) if scales else UNKNOWN
    dtype = dtypes.FLOAT32 if scales and x.array.dtype is _UINT8 else x.array.dtype
    return Array(x.sizes, dtype, library=TORCH)


def _to_image(m: Machine, x: Value, mode: Value = None) -> Value:
    if type(x) is Array and x.rank == 3 and mode is None:
        return image(*(Image(x, "").sizes if x.library is NUMPY else _sizes(m, x)))
    return image(1 if type(x) is Array and x.rank == 2 else dims.unknown_size(), *pair(UNKNOWN))


def _to_dtype(m: Machine, x: Value, dtype: Value = dtypes.FLOAT32, scale: Value = False) -> Value:
    return x.replace(dtype=read_dtype(dtype)) if type(x) is Array else x


def _normalize(m: Machine, x: Value, mean: Value, std: Value, inplace: Value = False) -> Value:
    if isinstance(x, Image):
        m.fail("Normalize needs a tensor, got a PIL image: put ToTensor() before it")
    channels = _sizes(m, x)[0]
    for values in (mean, std):
        count = len(values) if isinstance(values, tuple | list) and not has_run(values) else 1
        if count != 1 and type(channels) is int and channels != count:
            if channels == 1:  # It is an error in v1, and v2 broadcasts.
                return _with_sizes(x, (dims.unknown_size(), *_sizes(m, x)[1:]))
            m.fail(
                f"Normalize has values for {count} channels, got {show(cast(Array, x).shape)}", x
            )
    return x


def _normalize_in_place(m: Machine, x: Value, mean: Value, std: Value, **named: Value) -> Value:
    result = _normalize(m, x, mean, std)
    if result is not x:
        m.fail(f"Normalize has values for several channels, got {show(cast(Array, x).shape)}", x)
    return result


def _compose(m: Machine, x: Value, transforms: Value) -> Value:
    return python.folded(m, lambda x, step: m.call(step, x), sequences.items_of(m, transforms), x)


def _perhaps(m: Machine, x: Value, transforms: Value, p: Value = 0.5) -> Value:
    return m.fork([lambda: x, lambda: _compose(m, x, transforms)])


def _unchanged(m: Machine, x: Value, /, *args: Value, **named: Value) -> Value:
    return x


TRANSFORMS: dict[str, Callable[..., Value]] = {
    "CenterCrop RandomResizedCrop center_crop": _crop,
    "RandomCrop": _random_crop,
    "Resize resize": _resize,
    "Pad pad": _pad,
    "Grayscale rgb_to_grayscale": _grey,
    "RandomRotation rotate": _rotate,
    "ToTensor to_tensor": partial(_to_tensor, True),
    "ToImage to_image": partial(_to_tensor, False),
    "PILToTensor pil_to_tensor": lambda m, x: x if type(x) is Array else _to_tensor(False, m, x),
    "ToPILImage to_pil_image": _to_image,
    "ToDtype ConvertImageDtype to_dtype convert_image_dtype": _to_dtype,
    "Normalize normalize": _normalize,
    "Compose": _compose,
    "RandomApply": _perhaps,
    "RandomChoice": lambda m, x, transforms, p=None: m.fork(
        [partial(m.call, element_of(step), x) for step in sequences.items_of(m, transforms)]
    ),
    "Lambda": lambda m, x, lambd: m.call(lambd, x),
    """RandomHorizontalFlip RandomVerticalFlip ColorJitter RandomAffine RandomPerspective
    RandomGrayscale GaussianBlur RandomErasing RandomInvert RandomPosterize RandomSolarize
    RandomAdjustSharpness RandomAutocontrast RandomEqualize AutoAugment RandAugment AugMix
    TrivialAugmentWide ElasticTransform GaussianNoise RandomPhotometricDistort ToPureTensor Identity
    hflip vflip adjust_brightness adjust_contrast gaussian_blur""": _unchanged,
}


def _apply(step: Value, options: Partial, m: Machine, /, *inputs: Value) -> Value:
    """Run a transform. Version 2 also takes several inputs, and those are not followed."""
    if len(inputs) != 1 or isinstance(inputs[0], tuple | list | dict):
        return UNKNOWN
    if type(inputs[0]) is Either:
        return m.each_option(inputs[0], partial(_apply, step, options, m))
    return m.call(step, m.facts.resolve(inputs[0]), *options.args, **options.kwargs)


def _construct(step: Value, m: Machine, /, *args: Value, **named: Value) -> Value:
    return Builtin(partial(_apply, step, Partial(None, *args, **named)))


for _names, _step in TRANSFORMS.items():
    for _name in _names.split():
        if _name[0].isupper():
            _made = partial(_construct, Builtin(_step))
            implements("torchvision.transforms", f"{_name} v2.{_name}")(_made)
        else:
            implements("torchvision.transforms", f"functional.{_name} v2.functional.{_name}")(_step)
implements("torchvision.transforms", "Normalize")(partial(_construct, Builtin(_normalize_in_place)))


@implements("torchvision.io", "read_image decode_image")
def _read(m: Machine, *args: Value, **named: Value) -> Value:
    return Array((dims.unknown_size(), *pair(UNKNOWN)), _UINT8, library=TORCH)


# For each ResNet, the channels that its first stage gives. Each later stage doubles them.
RESNETS = {
    "resnet18 resnet34": 64,
    """resnet50 resnet101 resnet152 resnext50_32x4d resnext101_32x8d resnext101_64x4d
    wide_resnet50_2 wide_resnet101_2""": 256,
}
_BUILT = "torchvision.models.built"
"""A home for these stand-ins. A subclass of the real ``ResNet`` is not followed."""
_BODY = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4", "avgpool")


def _layer(m: Machine, name: str, *args: Value, **named: Value) -> Value:
    return m.call(external.named(m, f"torch.nn.{name}"), *args, **named)


def _run_stage(m: Machine, self: Instance, x: Value) -> Value:
    """A stage of residual blocks changes a shape as one padded convolution does."""
    sizes = attributes.get(m, self, "_sizes")
    if type(sizes) is not tuple:
        return UNKNOWN
    weight = Array((sizes[1], sizes[0], 3, 3), getattr(x, "dtype", dtypes.ANY), library=TORCH)
    return m.call(external.named(m, "torch.nn.functional.conv2d"), x, weight, None, sizes[2], 1)


def _open_stage(m: Machine, self: Instance, *args: Value, **named: Value) -> Value:
    """Code that reaches a stage's blocks may change their strides."""
    return escape(m, self)


def _run_resnet(m: Machine, self: Instance, x: Value) -> Value:
    for name in _BODY:
        x = m.call(attributes.get(m, self, name), x)
    return m.call(attributes.get(m, self, "fc"), m.call(External("torch.flatten"), x, 1))


def _resnet(width: int, m: Machine, *args: Value, **named: Value) -> Value:
    if not named.keys() <= {"weights", "pretrained", "progress", "num_classes"}:
        return UNKNOWN
    stages = [classes.blank(m, external.native_class(m, f"{_BUILT}.Stage")) for _ in range(4)]
    channels = [64, width, 2 * width, 4 * width, 8 * width]
    for number, stage in enumerate(stages):
        stage.attrs["_sizes"] = (*channels[number : number + 2], 2 if number else 1)
    stem = (
        _layer(m, "Conv2d", 3, 64, 7, 2, 3, bias=False),
        _layer(m, "BatchNorm2d", 64),
        _layer(m, "ReLU"),
        _layer(m, "MaxPool2d", 3, 2, 1),
    )
    model = classes.blank(m, external.native_class(m, f"{_BUILT}.ResNet"))
    model.attrs.update(zip(_BODY, (*stem, *stages, _layer(m, "AdaptiveAvgPool2d", 1)), strict=True))
    model.attrs["fc"] = _layer(m, "Linear", channels[-1], named.get("num_classes", 1000))
    return model


_OPENING = "__getitem__ __iter__ apply children named_children modules named_modules"
CLASSES[f"{_BUILT}.Stage"] = NativeClass(
    {"forward": _run_stage, **dict.fromkeys(_OPENING.split(), _open_stage)}, (MODULE,)
)
CLASSES[f"{_BUILT}.ResNet"] = NativeClass({"forward": _run_resnet}, (MODULE,))
for _names, _width in RESNETS.items():
    implements("torchvision.models", _names)(partial(_resnet, _width))


DIALECT = Dialect(
    canonical=partial(re.compile(r"(?<=\.datasets)\.[a-z0-9]+(?=\.[A-Z])").sub, ""),
    read_only=("torchvision.",),
)
