"""Normalisation layers."""

from typing import ClassVar

import numpy as np
from jax import Array

from modkit.core.module.base import Module
from modkit.core.state.cells import Buffer, Operand, Parameter, as_array
from modkit.errors import ArgumentError, ShapeError
from modkit.nn import init, resetting
from modkit.nn.arguments import Device, DType, IntOrInts, check_int, check_number, place
from modkit.nn.functional.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    rms_norm,
    trailing_shape,
)
from modkit.nn.functional.windows import (
    SPATIAL_NAMES,
    batched_like,
    check_channels,
    check_spatial,
    with_batch,
)


class _ChannelNorm(Module):
    """The state of a batch or an instance normalisation."""

    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        op = type(self).__name__
        check_int("num_features", num_features, op=op)
        check_number("eps", eps, 0, op=op)
        if momentum is not None:
            check_number("momentum", momentum, 0, 1, op=op)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        shape, tracks = (num_features,), track_running_stats
        self.weight = Parameter(init.ones(shape)) if affine else None
        self.bias = Parameter(init.zeros(shape)) if affine and bias else None
        self.running_mean = Buffer(init.zeros(shape), averaged=True) if tracks else None
        self.running_var = Buffer(init.ones(shape), averaged=True) if tracks else None
        self.num_batches_tracked = Buffer(np.zeros((), np.int32)) if tracks else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero, and forget the running statistics."""
        self.reset_running_stats()
        resetting.to_identity(self.weight, self.bias)

    def reset_running_stats(self) -> None:
        """Forget the statistics gathered so far."""
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, start in starts:
            if buffer is not None:
                init.constant_(buffer, start)

    def _learns_statistics(self) -> bool:
        """Whether it is in training mode, and ``freeze()`` does not hold its statistics."""
        return self.training and (self.running_mean is None or not self.running_mean.held)


class _BatchNorm(_ChannelNorm):
    def forward(self, x: Operand) -> Array:
        x, op = as_array(x), "batch_norm"
        if x.ndim != self._rank + 2 and not (self._rank == 1 and x.ndim == 2):
            flat = "(batch, channels) or " if self._rank == 1 else ""
            axes = f"(batch, channels, {SPATIAL_NAMES[self._rank]})"
            cure = ". For one example, pass x[None]" if x.ndim + 1 == self._rank + 2 else ""
            raise ShapeError(f"takes {flat}{axes}, got {x.shape}{cure}", op=op)
        check_channels(x, 1, self.num_features, op=op)
        mean, variance, counter = self.running_mean, self.running_var, self.num_batches_tracked
        if not self._learns_statistics():
            return batch_norm(x, mean, variance, self.weight, self.bias, mean is None, 0, self.eps)
        if not self.track_running_stats or counter is None:
            return batch_norm(x, None, None, self.weight, self.bias, True, 0, self.eps)
        batches = counter.value + 1
        momentum = 1 / batches if self.momentum is None else self.momentum
        y = batch_norm(x, mean, variance, self.weight, self.bias, True, momentum, self.eps)
        counter.value = batches
        return y


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of ``(N, C)`` or ``(N, C, L)``. See `BatchNorm2d`.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 1


class BatchNorm2d(_BatchNorm):
    """``(x - mean) / sqrt(var + eps) * weight + bias`` for each channel of ``(N, C, H, W)``.

    Training uses the batch's statistics and moves the running ones towards them by ``momentum``;
    ``None`` averages all batches equally. Evaluation uses the running ones, if they are tracked.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 2


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of ``(N, C, D, H, W)``. See `BatchNorm2d`.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 3


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, x: Operand) -> Array:
        x = as_array(x)
        check_spatial(x, self._rank, op="instance_norm")
        check_channels(x, -self._rank - 1, self.num_features, op="instance_norm")
        y = instance_norm(
            with_batch(x, self._rank),
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            self._learns_statistics() or not self.track_running_stats,
            0.0 if self.momentum is None else self.momentum,
            self.eps,
        )
        return batched_like(y, x)


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each sequence in ``(N, C, L)``. See `InstanceNorm2d`.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each image in ``(N, C, H, W)``; N may be left out.

    With ``track_running_stats``, evaluation uses statistics gathered in training. An input whose
    channels are not ``num_features`` is refused, also where PyTorch only warns.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardises each channel of each volume in ``(N, C, D, H, W)``. See `InstanceNorm2d`.

    The output has the input's shape.

    Args:
        num_features: The number of channels, ``C``.
        eps: Added to the variance.
        momentum: The share of each batch in the running statistics.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        track_running_stats: Whether to keep ``running_mean`` and ``running_var``, from 0 and 1.
        bias: False leaves the ``bias`` out.
    """

    _rank = 3


class GroupNorm(Module):
    """Standardises each example of ``(N, num_channels, *spatial)`` within groups of channels.

    The output has the input's shape.

    Args:
        num_groups: The number of groups, which divides ``num_channels``.
        num_channels: The size of axis 1.
        eps: Added to the variance.
        affine: Whether to train a ``weight`` and a ``bias`` for each channel, from 1 and 0.
        bias: False leaves the ``bias`` out.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: DType = None,
        *,
        bias: bool = True,
    ) -> None:
        op = type(self).__name__
        check_int("num_groups", num_groups, op=op)
        check_int("num_channels", num_channels, op=op)
        check_number("eps", eps, 0, op=op)
        if num_channels % num_groups != 0:
            raise ArgumentError(
                f"cannot split {num_channels} channels into {num_groups} groups", op=op
            )
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight = Parameter(init.ones((num_channels,))) if affine else None
        self.bias = Parameter(init.zeros((num_channels,))) if affine and bias else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero."""
        resetting.to_identity(self.weight, self.bias)

    def forward(self, x: Operand) -> Array:
        x = as_array(x)
        if x.ndim >= 2:
            check_channels(x, 1, self.num_channels, op="group_norm")
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class LayerNorm(Module):
    """``(x - mean) / sqrt(var + eps) * weight + bias`` over the axes of ``normalized_shape``.

    The output has the input's shape.

    Args:
        normalized_shape: The sizes of the input's last axes, or that of the last alone.
        eps: Added to the variance.
        elementwise_affine: Whether to train a ``weight`` and a ``bias`` of that shape, from 1 and
            0.
        bias: False leaves the ``bias`` out.
    """

    def __init__(
        self,
        normalized_shape: IntOrInts,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        check_number("eps", eps, 0, op=type(self).__name__)
        self.normalized_shape = shape = trailing_shape(normalized_shape, op=type(self).__name__)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = Parameter(init.ones(shape)) if elementwise_affine else None
        self.bias = Parameter(init.zeros(shape)) if elementwise_affine and bias else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Set the scale to one and the shift to zero."""
        resetting.to_identity(self.weight, self.bias)

    def forward(self, x: Operand) -> Array:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """``x / sqrt(mean(x**2) + eps) * weight`` over the axes of ``normalized_shape``.

    The output has the input's shape.

    Args:
        normalized_shape: The sizes of the input's last axes, or that of the last alone.
        eps: Added to the mean square. By default it is float32's machine epsilon.
        elementwise_affine: Whether to train a ``weight`` of that shape, from 1.
    """

    def __init__(
        self,
        normalized_shape: IntOrInts,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        if eps is not None:
            check_number("eps", eps, 0, op=type(self).__name__)
        self.normalized_shape = trailing_shape(normalized_shape, op=type(self).__name__)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.weight = Parameter(init.ones(self.normalized_shape)) if elementwise_affine else None
        place(self, device, dtype)

    def reset_parameters(self) -> None:
        """Set the scale to one."""
        resetting.to_identity(self.weight)

    def forward(self, x: Operand) -> Array:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LocalResponseNorm(Module):
    """``x / (k + alpha * mean(x**2)) ** beta``, the mean over ``size`` neighbouring channels.

    The input and the output are ``(N, C, *spatial)``.
    """

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        check_int("size", size, op=type(self).__name__)
        for name, value in (("alpha", alpha), ("beta", beta), ("k", k)):
            check_number(name, value, op=type(self).__name__)
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, x: Operand) -> Array:
        return local_response_norm(x, self.size, self.alpha, self.beta, self.k)
