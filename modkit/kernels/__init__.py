"""Operation descriptors, and for each engine an ordered list of their implementations."""

from modkit.kernels import cpu, gpu, registry, sparse
from modkit.kernels.attention import Attention, AttentionWeights
from modkit.kernels.channels import channels_first, channels_last
from modkit.kernels.convolution import Conv, ConvTranspose, ConvWeightGrad, conv, conv_transpose
from modkit.kernels.cross_entropy import CrossEntropy
from modkit.kernels.dispatching import dispatch, running_here
from modkit.kernels.dropout import Dropout
from modkit.kernels.gelu import Gelu
from modkit.kernels.linear import Linear, linear
from modkit.kernels.normalization import Norm
from modkit.kernels.operation import Operation, RuledOperation
from modkit.kernels.options import compiler_options, jit
from modkit.kernels.pooling import (
    MaxPool,
    MaxPoolGrad,
    MaxPoolTake,
    MaxPoolWinners,
    SumPool,
    SumPoolGrad,
    max_pool,
    sum_pool,
)
from modkit.kernels.recurrent import Recurrence, Sweep
from modkit.kernels.registry import (
    Explanation,
    Implementation,
    explain,
    forcing,
    implementations,
    register,
    unregister,
)
from modkit.kernels.resampling import Resample, ResampleGrad
from modkit.kernels.settings import (
    Attributes,
    Derivatives,
    attributes,
    derivatives,
    differentiated,
)

__all__ = [
    "Attention",
    "AttentionWeights",
    "Attributes",
    "Conv",
    "ConvTranspose",
    "ConvWeightGrad",
    "CrossEntropy",
    "Derivatives",
    "Dropout",
    "Explanation",
    "Gelu",
    "Implementation",
    "Linear",
    "MaxPool",
    "MaxPoolGrad",
    "MaxPoolTake",
    "MaxPoolWinners",
    "Norm",
    "Operation",
    "Recurrence",
    "Resample",
    "ResampleGrad",
    "RuledOperation",
    "SumPool",
    "SumPoolGrad",
    "Sweep",
    "attributes",
    "channels_first",
    "channels_last",
    "compiler_options",
    "conv",
    "conv_transpose",
    "derivatives",
    "differentiated",
    "dispatch",
    "explain",
    "forcing",
    "implementations",
    "jit",
    "linear",
    "max_pool",
    "register",
    "running_here",
    "sum_pool",
    "unregister",
]

registry.provide(*sparse.IMPLEMENTATIONS)
registry.provide(*cpu.IMPLEMENTATIONS, *gpu.IMPLEMENTATIONS)
