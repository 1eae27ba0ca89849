"""Each rule for PyTorch's tensors, against PyTorch on generated arguments."""

import operator
import random
import re

import pytest
import torch

from modkit.shapes.rules.table import table
from tests.parity.shape_oracle import compare

# In a template, F is the function's name. X, Y and Z are tensors of any dtype, whose shapes often
# broadcast or are equal. A and B hold floats, I indices, M booleans and C complex numbers. V is a
# vector and Q a square matrix. D is a dim, N a size, S a shape, K a flag and T a dtype.
UNARY = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh arcsin arccos arctan exp exp2
    expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid logit erf erfc erfinv lgamma digamma
    sinc deg2rad rad2deg neg negative sign sgn floor ceil round trunc frac square relu nan_to_num
    bitwise_not conj clone detach abs absolute isnan isinf isfinite isneginf isposinf signbit
    logical_not ravel t"""
BINARY = """add sub subtract mul multiply floor_divide remainder fmod maximum minimum fmax fmin pow
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift div divide true_divide
    atan2 arctan2 hypot logaddexp xlogy copysign eq ne lt le gt ge not_equal less less_equal greater
    greater_equal isclose logical_and logical_or logical_xor max min clamp_min clamp_max"""
TEMPLATES = {
    UNARY: ["torch.F(X)", "X.F()"],
    BINARY: ["torch.F(X, Y)", "X.F(Y)"],
    "add sub mul div pow copy": ["A.F_(B)", "I.F_(A)", "X.F_(Y)"],
    "+ - * / // % ** & | == < @": ["X F Y", "A F B", "X F 2", "2.5 F X"],
    "special.expit special.erf special.gammaln poisson bernoulli": ["torch.F(A)"],
    "zeros_like ones_like empty_like rand_like randn_like": ["torch.F(X)", "torch.F(X, dtype=T)"],
    "full_like randint_like": ["torch.F(X, 3)"],
    "real imag angle view_as_real fft.fftshift fft.ifftshift": ["torch.F(C)"],
    "data T mT H mH": ["A.F"],
    "contiguous cpu adjoint share_memory_ requires_grad_ zero_ normal_ uniform_": ["A.F()"],
    "random_ exponential_ cauchy_ log_normal_ numpy squeeze_ t_": ["A.F()"],
    "float double half long int short bool bfloat16 byte": ["X.F()"],
    "fill_": ["X.F(1)"],
    "fill_diagonal_": ["Q.F(1)"],
    "dropout": ["torch.F(A, 0.5, K)"],
    "renorm": ["Q.F(2, 0, 1.0)"],
    "isin": ["torch.F(A, B)"],
    "bucketize": ["torch.F(A, V)"],
    "index_fill": ["Q.F(0, torch.tensor([0]), 1)"],
    "index_add index_copy": ["(q := Q).F(0, torch.tensor([0]), q[:1])"],
    "index_put": ["Q.F((torch.tensor([0]),), torch.tensor(1.0))"],
    "put": ["Q.F(torch.tensor([0]), torch.ones(1))"],
    "masked_scatter": ["(q := Q).F(q > 0, q)"],
    "complex polar cdist kron inner matmul linalg.matmul mm bmm mv": ["torch.F(A, B)"],
    "dot outer ger": ["torch.F(A, B)", "V.F(V)"],
    "mm mv": ["Q.F(Q)", "Q.F(V)"],
    "to_sparse to_dense": ["Q.to_sparse().to_dense()"],
    "spmm sparse.mm": ["torch.F(Q.to_sparse(), Q)"],
    "addmm": ["torch.F(A, Q, Q)"],
    "baddbmm": ["torch.F(A, Q[None], Q[None])"],
    "addcmul addcdiv lerp": ["torch.F(A, B, B)"],
    "clamp clip": ["X.F(0, 1)", "torch.F(A, min=B)", "X.F(max=0.5)"],
    "masked_fill masked_fill_": ["X.F(M, 0)", "A.F(B, 0)"],
    "masked_select": ["X.F(M)"],
    "where": ["torch.F(M, X, Y)", "X.F(M, 1.0)"],
    "sum nansum mean nanmean amax amin logsumexp all any count_nonzero": ["X.F(D)", "A.F((D, D))"],
    "sum prod mean argmax argmin max min median nanmedian std var norm": [
        "X.F()",
        "torch.F(A, dim=D, keepdim=K)",
    ],
    "sum mean": ["X.F(axis=D, dtype=torch.float64)", "torch.F(input=A, dim=[D])"],
    "std var std_mean var_mean": ["torch.F(A, D, K, K)", "torch.F(A, K)"],
    "norm linalg.norm linalg.vector_norm": ["torch.F(A, 2, D, K)"],
    "max sort cummax cummin": ["A.F(D).indices", "torch.F(A, D)"],
    "aminmax mode": ["torch.F(A, dim=D, keepdim=K)"],
    "kthvalue": ["A.F(1, D)"],
    "searchsorted": ["torch.F(V, A)"],
    "trace linalg.svdvals": ["torch.F(A)", "torch.F(Q)"],
    "hstack vstack dstack column_stack": ["torch.F([X, Y])"],
    "rot90": ["torch.F(X, N, (D, D))"],
    "topk": ["A.F(N)", "torch.F(A, k=N, dim=D).values"],
    "cumsum cumprod logcumsumexp argsort softmax log_softmax": ["X.F(D)", "torch.F(A, dim=D)"],
    "special.softmax special.log_softmax": ["torch.F(A, D)"],
    "flip": ["X.F(D)", "torch.F(X, dims=(D, D))"],
    "roll": ["X.F(1, D)", "torch.F(X, shifts=(1, 1), dims=(D, D))"],
    "diff": ["A.F(dim=D)"],
    "multinomial": ["A.F(N, True)"],
    "einsum": [
        "torch.F('...i,...i->...', A, B)",
        "torch.F('ij,jk', [Q, Q])",
        "torch.F('bi,i', A, V)",
    ],
    "tensordot": ["torch.F(A, B, dims=1)", "torch.F(A, B, ([D], [D]))"],
    "view_as_complex": ["torch.F(A)"],
    "fft.fft fft.ifft fft.rfft": ["torch.F(A, dim=D)", "torch.F(A, N)"],
    "fft.irfft": ["torch.F(C, N + 1, D)"],
    "fft.fft2 fft.ifft2 fft.rfft2 fft.fftn fft.ifftn fft.rfftn": ["torch.F(A, dim=(D, D))"],
    "fft.irfft2 fft.irfftn": ["torch.F(C, s=(4, 6), dim=(-2, -1))"],
    "inverse linalg.inv linalg.cholesky matrix_exp det linalg.det logdet linalg.pinv": [
        "torch.F(torch.eye(N, N))"
    ],
    "size": ["torch.ones(X.F())", "torch.ones(X.F(D))"],
    "dim ndimension numel nelement": ["torch.ones(X.F())"],
    "is_floating_point": ["torch.ones(2 if X.F() else 3)"],
    "item": ["torch.tensor(A.F())"],
    "tolist": ["torch.tensor(V.F())"],
    "view reshape": ["X.F(S)", "X.F(N, -1)", "X.F([-1, N, N])"],
    "view_as reshape_as expand_as type_as to": ["X.F(Y)"],
    "to type": ["X.F(T)", "X.F(dtype=T)"],
    "to": ["X.F('cpu', T)", "X.F(Y.device)", "X.F(torch.device('cpu'), non_blocking=True)"],
    "flatten": ["X.F(D)", "torch.F(X, D, D)", "X.F(end_dim=D)"],
    "unflatten": ["X.F(D, (N, -1))", "X.F(D, (N, N))"],
    "permute": ["X.F(D, D)", "X.F(2, 0, 1)", "torch.F(X, dims=(1, 0))"],
    "transpose swapaxes swapdims movedim moveaxis transpose_": ["X.F(D, D)"],
    "squeeze unsqueeze unsqueeze_ unbind": ["X.F(D)", "X.F(dim=D)"],
    "squeeze nonzero argwhere tril triu diag diag_embed diagonal": ["torch.F(X)"],
    "nonzero": ["X.F(as_tuple=True)"],
    "expand repeat": ["X.F(S)", "X.F(N, N, N)"],
    "expand": ["X.F(N, -1, -1)", "X.F(-1, N)"],
    "tile broadcast_to": ["torch.F(X, S)"],
    "repeat_interleave": ["X.F(N)", "torch.F(X, N, dim=D)"],
    "cat concat concatenate stack": ["torch.F([X, Y], D)", "torch.F((X, X), dim=D)"],
    "cat": ["torch.F([torch.tensor([]), A])", "torch.F(A)"],
    "chunk split tensor_split": ["X.F(N, D)", "torch.F(X, N, dim=D)"],
    "split split_with_sizes": ["X.F([N, N], D)", "V.F([1, N])"],
    "select": ["X.F(D, D)"],
    "narrow unfold": ["X.F(D, N, N)"],
    "gather": ["X.F(D, I)"],
    "scatter": ["X.F(D, I, 1)"],
    "scatter_add": ["A.F(D, i := I, i.float())"],
    "scatter_reduce": ["A.F(D, i := I, i.float(), 'sum')"],
    "index_select": ["X.F(D, I)"],
    "meshgrid": ["torch.F(V, V, indexing='xy')", "torch.F([V, A])"],
    "broadcast_tensors": ["torch.F(X, Y)"],
    "broadcast_shapes": ["torch.ones(torch.F(S, S))"],
    "iinfo": ["torch.ones(torch.F(torch.int8).max)"],
    "__getitem__": [
        *("X[D]", "X[:, D:N]", "X[..., None, ::N]", "X[M]", "X[I]", "X[0, :, I]", "X[I, :, 0]"),
        *("X[I, ..., I]", "X[[0, 0]]", "X[::-1]", "X[A]", "X[None, 0, M]", "X[[I, I]]"),
    ],
    "zeros ones empty rand randn": ["torch.F(S)", "torch.F(N, N, dtype=T)", "torch.F(size=S)"],
    "new_zeros new_ones new_empty": ["X.F(S)", "X.F(N, N, dtype=T)"],
    "full": ["torch.F(S, 1)", "torch.F(S, fill_value=0.5)"],
    "new_full": ["X.F(S, 1)"],
    "randint": ["torch.F(3, S)", "torch.F(0, 3, size=S)"],
    "randperm eye arange hann_window hamming_window fft.fftfreq": ["torch.F(N)"],
    "arange": ["torch.F(D, 7, N)", "torch.F(0, 1, 0.25)", "torch.F(end=N, dtype=T)"],
    "linspace logspace": ["torch.F(0, 1, N)", "torch.F(0, 1, steps=N)"],
    "normal": ["torch.F(A, 1.0)", "torch.F(0, 1, size=S)"],
    "tensor as_tensor asarray": ["torch.F(S)", "torch.F([S, S], dtype=T)", "torch.F([N, 0.5])"],
    "from_numpy": ["torch.F(A.numpy())"],
    "new_tensor new": ["X.F([N, N])"],
    "Tensor FloatTensor DoubleTensor HalfTensor LongTensor IntTensor ShortTensor BoolTensor "
    "ByteTensor BFloat16Tensor": ["torch.F(N, N)", "torch.F([N, N])"],
    "resize_": ["X.F(S)"],
    "resize_as_ set_": ["A.F(B)"],
}
# These need a GPU, or stand for a function that test_shapes_of_data.py calls.
ELSEWHERE = re.compile(r"cuda|pin_memory|device|_pad_sequence")
# The checker follows shapes. It does not say which dtypes each kernel takes, or look at values.
NOT_ABOUT_SHAPES = re.compile(
    r"not implemented|[dD]type|scalar type|[bB]ool|can't be cast|[fF]loating|Float|[Ii]ntegers? "
    r"|complex|Half|supported|stride|single memory location|Expected object|unsupported operand"
    r"|did not match"
)
DTYPES = ["float32", "float64", "float16", "int64", "int32", "uint8", "bool"]


def generate(template, name, rng):
    base = [rng.choice([1, 2, 2, 3, 4, 6]) for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4]))]

    def shape():
        sizes = [rng.choice([n] * 7 + [1, 5]) for n in base]
        return tuple(sizes[rng.choice([0, 0, 0, 1]) :])

    def tensor(dtype, maker="ones"):
        return f"torch.{maker}({shape()}, dtype=torch.{dtype})"

    makers = {
        **dict.fromkeys("XYZ", lambda: tensor(rng.choice(DTYPES))),
        **dict.fromkeys("AB", lambda: tensor("float32")),
        "I": lambda: tensor("int64", "zeros"),
        "M": lambda: tensor("bool"),
        "C": lambda: tensor("complex64"),
        "V": lambda: f"torch.ones({rng.choice([2, 3])})",
        "Q": lambda: f"torch.eye({rng.choice([2, 3])})",
        "D": lambda: str(rng.choice([0, 0, 1, 1, 2, 3, -1, -1, -2, -3])),
        "N": lambda: str(rng.choice([1, 2, 2, 3, 4])),
        "S": lambda: str(shape()),
        "K": lambda: str(rng.random() < 0.5),
        "T": lambda: f"torch.{rng.choice(DTYPES[:3])}",
        "F": lambda: name,
    }
    return re.sub(r"\b([A-Z])(?=_?\b)", lambda match: makers[match[1]](), template)


def outcomes_of(names, count, seed=0):
    rng = random.Random(seed)
    cases = [(name, each) for name in names.split() for each in TEMPLATES[names] * count]
    return compare("import torch", [generate(template, name, rng) for name, template in cases])


def is_missed(outcome):
    # A rule gives up on a tensor with no dims, for which PyTorch takes 0 and -1 as dims. So it
    # does on bytes as an index, and on a size of 1 in tensordot, which broadcasts.
    vague = re.search(r"ones\(\(\)|uint8|tensordot.*\b1[,)].*dtype", outcome.code)
    return outcome.is_missed and not vague and not NOT_ABOUT_SHAPES.search(str(outcome.error))


@pytest.mark.parametrize("names", TEMPLATES, ids=lambda names: names.split()[0])
def test_rules_give_pytorchs_results_and_errors(names):
    outcomes = outcomes_of(names, count=12)
    bad = [each for each in outcomes if each.is_wrong or is_missed(each)]
    assert not bad, "\n".join(map(str, bad[:5]))
    assert any(each.said and each.real for each in outcomes) or "resize" in names


def test_every_rule_has_a_template():
    tested = {name.rstrip("_") for names in TEMPLATES for name in names.split()}
    for dotted in table("torch"):
        name = re.sub(r"^torch\.(Tensor\.)?", "", dotted).rstrip("_")
        try:
            operator.attrgetter(dotted.removeprefix("torch."))(torch)
        except AttributeError:
            continue
        assert name in tested or ELSEWHERE.search(name), dotted
