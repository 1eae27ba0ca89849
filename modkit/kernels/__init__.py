"""Operation descriptors, and for each engine an ordered list of their implementations."""

from modkit.kernels import cpu, gpu, recomputed_gelu, sparse
from modkit.kernels.dispatching import registry
from modkit.kernels.dispatching.attributes import (
    Attributes,
    Derivatives,
    attributes,
    autocast,
    derivatives,
    differentiated,
)
from modkit.kernels.dispatching.operation import (
    Operation,
    PrimitiveOperation,
    widened,
    working_dtype,
)
from modkit.kernels.dispatching.registry import (
    Explanation,
    Implementation,
    explain,
    forcing,
    implementations,
    register,
    unregister,
)
from modkit.kernels.dispatching.run import dispatch, running_here
from modkit.kernels.dispatching.xla_options import compiler_options, jit
from modkit.kernels.ops.attention import Attention, AttentionWeights
from modkit.kernels.ops.cache import CachedAttention, CacheWrite
from modkit.kernels.ops.channels import channels_first, channels_last
from modkit.kernels.ops.convolution import Conv, ConvTranspose, ConvWeightGrad, conv, conv_transpose
from modkit.kernels.ops.cross_entropy import CrossEntropy
from modkit.kernels.ops.dropout import Dropout
from modkit.kernels.ops.gelu import Gelu
from modkit.kernels.ops.linear import Linear, linear
from modkit.kernels.ops.normalization import Norm
from modkit.kernels.ops.pooling import (
    MaxPool,
    MaxPoolGrad,
    MaxPoolTake,
    MaxPoolWinners,
    SumPool,
    SumPoolGrad,
    max_pool,
    sum_pool,
)
from modkit.kernels.ops.product import Product, inner, operand_dtype, product
from modkit.kernels.ops.recurrent import Recurrence, Sweep
from modkit.kernels.ops.resampling import Resample, ResampleGrad
from modkit.kernels.ops.sums import broadcastable, take_rows

__all__ = [
    "Attention",
    "AttentionWeights",
    "Attributes",
    "CacheWrite",
    "CachedAttention",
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
    "PrimitiveOperation",
    "Product",
    "Recurrence",
    "Resample",
    "ResampleGrad",
    "SumPool",
    "SumPoolGrad",
    "Sweep",
    "attributes",
    "autocast",
    "broadcastable",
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
    "inner",
    "jit",
    "linear",
    "max_pool",
    "operand_dtype",
    "product",
    "register",
    "running_here",
    "sum_pool",
    "take_rows",
    "unregister",
    "widened",
    "working_dtype",
]

registry.provide(*recomputed_gelu.IMPLEMENTATIONS, *sparse.IMPLEMENTATIONS)
registry.provide(*cpu.IMPLEMENTATIONS, *gpu.IMPLEMENTATIONS)
