"""The checker's layers and functions of ``torch.nn``, against PyTorch on generated arguments."""

import random
import re

import pytest
import torch

from modkit import nn
from tests.parity.shape_oracle import assert_agrees, compare

SETUP = "import torch\nfrom torch import nn\nimport torch.nn.functional as F"

# In a template, @ is the name and # its number of spatial dims. B, C, D and L are sizes that mostly
# stay the same within one call. N is a small size, P a padding, A a dim, K a flag and R a
# reduction. T is an integer or a tuple with one for each spatial dim, and S the spatial sizes.
# f(...), i(...) and b(...) are tensors of floats, indices and booleans, which now and then lose or
# gain a dim. X is a float tensor of any shape, and Y an image with C channels.
ACTIVATIONS = """CELU ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish
    ReLU ReLU6 RReLU SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink Identity Dropout
    Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout Softmax Softmax2d Flatten GLU"""
FUNCTIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
    relu relu6 rrelu selu silu sigmoid softplus softshrink softsign tanh tanhshrink dropout
    dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout relu_ elu_ softmax
    gumbel_softmax pdist"""
TEMPLATES = {
    ACTIVATIONS: ["nn.@()(X)", "nn.@()(input=X.double())"],
    FUNCTIONS: ["F.@(X)"],
    "ReLU SiLU ReLU6": ["nn.@(inplace=True)(X)"],
    "Softmax LogSoftmax Softmin GLU": ["nn.@(A)(X)"],
    "softmax log_softmax softmin glu normalize": ["F.@(X, dim=A)"],
    "softmax log_softmax": ["F.@(X, A, dtype=torch.float64)"],
    "Threshold": ["nn.@(0.1, 2)(X)"],
    "threshold": ["F.@(X, 0.1, 2)"],
    "PReLU": ["nn.@(C)(f(B, C, L))", "nn.@()(X)"],
    "prelu": ["F.@(f(B, C, L), f(C))"],
    "Flatten": ["nn.@(A, A)(X)", "nn.@()(i(B, C, L).int())"],
    "Unflatten": ["nn.@(A, (N, -1))(X)"],
    "Linear": ["nn.@(C, D, K)(f(B, L, C))", "nn.@(C, D)(i(B, C))", "nn.@(C, 0)(f(B, C))"],
    "LazyLinear": ["nn.@(D)(f(B, C))"],
    "linear": ["F.@(f(B, C), f(D, C), f(D))"],
    "Bilinear": ["nn.@(C, D, N)(f(B, C), f(B, D))"],
    "bilinear": ["F.@(f(B, C), f(B, D), f(L, C, D))"],
    "Embedding": ["nn.@(C, D, padding_idx=P)(i(B, L))", "nn.@(C, D)(X)", "nn.@(C, D).weight.T"],
    "Embedding EmbeddingBag": ["nn.@.from_pretrained(f(C, D))(i(B, L))"],
    "EmbeddingBag": ["nn.@(C, D)(i(B, L))", "nn.@(C, D)(i(L), i(B))"],
    "embedding embedding_bag": ["F.@(i(B, L), f(C, D))"],
    "one_hot": ["F.@(i(B, L), C)", "F.@(i(B), num_classes=C)", "F.@(X, C)"],
    "Conv1d Conv2d Conv3d": [
        "nn.@(C, D, T, T, P, N)(Y)",
        "nn.@(C, D, T, groups=N, padding='same')(Y)",
        "nn.@(C, D, 3, padding=P, padding_mode='reflect')(Y)",
    ],
    "ConvTranspose1d ConvTranspose2d ConvTranspose3d": ["nn.@(C, D, T, 3, P, P)(Y)"],
    "LazyConv1d LazyConv2d LazyConv3d LazyConvTranspose2d": ["nn.@(D, T, padding=P)(Y)"],
    "conv1d conv2d conv3d": ["F.@(Y, f(D, C, *[N] * #), f(D), T, P)"],
    "conv_transpose1d conv_transpose2d conv_transpose3d": ["F.@(Y, f(C, D, *[N] * #), f(D), T, P)"],
    "MaxPool1d MaxPool2d MaxPool3d": ["nn.@(T, T, P, N, K, K)(Y)", "nn.@(T)(Y)"],
    "max_pool1d max_pool2d max_pool3d": ["F.@(Y, T, T, P, N, K, K)", "F.@(Y, T)"],
    "AvgPool1d AvgPool2d AvgPool3d": ["nn.@(T, T, P, K)(Y)", "nn.@(T)(Y.long())"],
    "avg_pool1d avg_pool2d avg_pool3d": ["F.@(Y, T, T, P, K)", "F.@(Y, T)"],
    "LPPool1d LPPool2d LPPool3d": ["nn.@(2, N, N)(Y)"],
    "lp_pool1d lp_pool2d lp_pool3d": ["F.@(Y, 2, N)"],
    "AdaptiveAvgPool1d AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool1d AdaptiveMaxPool2d "
    "AdaptiveMaxPool3d": ["nn.@(T)(Y)"],
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d "
    "adaptive_max_pool2d adaptive_max_pool3d": ["F.@(Y, T)"],
    "MaxUnpool1d MaxUnpool2d MaxUnpool3d": ["nn.@(2)(y := Y, torch.zeros_like(y).long())"],
    "max_unpool1d max_unpool2d max_unpool3d": ["F.@(y := Y, torch.zeros_like(y).long(), 2)"],
    "BatchNorm1d BatchNorm2d BatchNorm3d InstanceNorm1d InstanceNorm2d InstanceNorm3d": [
        "nn.@(C, affine=K, track_running_stats=K).train(K)(Y)"
    ],
    "LazyBatchNorm1d LazyBatchNorm2d": ["nn.@()(Y)"],
    "batch_norm instance_norm": ["F.@(f(B, C, L), f(C), f(C), f(C), f(C), K)"],
    "GroupNorm": ["nn.@(N, C, affine=K)(f(B, C, L))"],
    "group_norm": ["F.@(f(B, C, L), N, f(C))"],
    "LayerNorm RMSNorm": ["nn.@(C, elementwise_affine=K)(f(B, C))", "nn.@([L, C])(f(B, L, C))"],
    "layer_norm rms_norm": ["F.@(f(B, L, C), (C,), f(C))"],
    "LocalResponseNorm": ["nn.@(N)(X)"],
    "local_response_norm": ["F.@(X, N)"],
    "ZeroPad1d ZeroPad2d ZeroPad3d ReflectionPad1d ReflectionPad2d ReflectionPad3d CircularPad1d "
    "CircularPad2d CircularPad3d ReplicationPad1d ReplicationPad2d ReplicationPad3d": [
        "nn.@(N)(Y)",
        "nn.@((A, P) * #)(Y)",
    ],
    "ConstantPad1d ConstantPad2d ConstantPad3d": ["nn.@((A, P) * #, 0.5)(Y)", "nn.@((P, P), 0)(X)"],
    "pad": [
        "F.@(X, (A, P, P, A))",
        "F.@(X, [P, P], mode='reflect')",
        "F.@(b(B, L), (P, 0), value=1)",
    ],
    "Upsample": ["nn.@(scale_factor=1.5)(X)", "nn.@((N, N), mode='bilinear')(X)"],
    "UpsamplingNearest2d UpsamplingBilinear2d": ["nn.@(scale_factor=N)(Y)"],
    "interpolate upsample": ["F.@(X, (N, N))", "F.@(f(B, C, L, D).byte(), N, mode='bilinear')"],
    "upsample_nearest upsample_bilinear": ["F.@(f(B, C, L, D), scale_factor=N)"],
    "PixelShuffle PixelUnshuffle ChannelShuffle": ["nn.@(2)(f(B, C, L, D))"],
    "pixel_shuffle pixel_unshuffle channel_shuffle": ["F.@(f(B, C, L, D), 2)"],
    "Unfold": ["nn.@(N, N, P, N)(f(B, C, L, D))"],
    "unfold": ["F.@(f(B, C, L, D), N, padding=P)"],
    "Fold": ["nn.@((3, 4), 2)(f(B, 4 * C, N * 3))"],
    "fold": ["F.@(f(B, 4 * C, N * 3), (3, 4), 2)"],
    "grid_sample": ["F.@(f(B, C, L, D), f(B, N, N, 2), align_corners=K)"],
    "affine_grid": ["F.@(f(B, 2, 3), (B, C, L, D), align_corners=K)"],
    "RNN GRU": [
        "nn.@(C, D, N, bidirectional=K, batch_first=K)(f(L, B, C))",
        "nn.@(C, D, 2)(f(L, B, C), f(2, B, D))",
    ],
    "LSTM": [
        "nn.@(C, D + 1, N, K, K, 0.0, K, P)(f(L, B, C))",
        "nn.@(C, D)(f(L, B, C), (f(1, B, D), f(1, B, D)))",
    ],
    "RNNCell GRUCell": ["nn.@(C, D)(f(B, C), f(B, D))"],
    "LSTMCell": ["nn.@(C, D)(f(B, C), (f(B, D), f(B, D)))"],
    "MultiheadAttention": [
        "nn.@(C, N, batch_first=K)(f(L, B, C), f(D, B, C), f(D, B, C), average_attn_weights=K)",
        "nn.@(4, 2, kdim=C)(f(L, B, 4), f(D, B, C), f(D, B, 4), b(B, D), K, b(L, D))",
    ],
    "multi_head_attention_forward": [
        "F.@(*[f(L, B, 4)] * 3, 4, N, f(12, 4), f(12), None, None, K, 0.0, f(4, 4), f(4))"
    ],
    "scaled_dot_product_attention": ["F.@(f(B, L, C), f(B, D, C), f(B, D, N), b(L, D))"],
    "TransformerEncoderLayer": [
        "nn.@(C, N, 8, 0.1, 'gelu', 1e-5, K)(f(L, B, C), src_key_padding_mask=b(B, L))",
        "nn.@(C, 1, D).linear1(f(B, C)).size(-1) * [0]",
    ],
    "TransformerDecoderLayer": [
        "nn.@(C, N, 8, activation=F.gelu)(f(L, B, C), f(D, B, C), b(L, L))"
    ],
    "TransformerEncoder": ["nn.@(nn.TransformerEncoderLayer(C, 1, 8), 2)(f(L, B, C), f(L, L))"],
    "TransformerDecoder": ["nn.@(nn.TransformerDecoderLayer(C, 1, 8), 2)(f(L, B, C), f(D, B, C))"],
    "Transformer": [
        "nn.@(C, 1, 1, 1, 8)(f(L, B, C), f(D, B, C))",
        "nn.@.generate_square_subsequent_mask(L)",
    ],
    "MSELoss L1Loss SmoothL1Loss HuberLoss KLDivLoss BCELoss BCEWithLogitsLoss SoftMarginLoss "
    "PoissonNLLLoss HingeEmbeddingLoss MultiLabelSoftMarginLoss": [
        "nn.@(reduction=R)(f(B, C), f(B, C))"
    ],
    "mse_loss l1_loss smooth_l1_loss huber_loss kl_div binary_cross_entropy soft_margin_loss "
    "binary_cross_entropy_with_logits poisson_nll_loss hinge_embedding_loss "
    "multilabel_soft_margin_loss": ["F.@(f(B, C), target=f(B, C), reduction=R)"],
    "CrossEntropyLoss NLLLoss": ["nn.@(f(C), reduction=R)(f(B, C, L), i(B, L))"],
    "cross_entropy nll_loss multi_margin_loss": ["F.@(f(B, C), i(B), reduction=R)"],
    "cross_entropy": ["F.@(f(B, C), f(B, C), reduction=R)"],
    "MultiMarginLoss": ["nn.@(reduction=R)(f(B, C), i(B))"],
    "MultiLabelMarginLoss": ["nn.@(reduction=R)(f(B, C), i(B, C))"],
    "multilabel_margin_loss": ["F.@(f(B, C), i(B, C), reduction=R)"],
    "CosineEmbeddingLoss": ["nn.@(reduction=R)(f(B, C), f(B, C), f(B))"],
    "cosine_embedding_loss": ["F.@(f(B, C), f(B, C), f(B), reduction=R)"],
    "MarginRankingLoss TripletMarginLoss TripletMarginWithDistanceLoss GaussianNLLLoss": [
        "nn.@(reduction=R)(f(B, C), f(B, C), f(B, C))"
    ],
    "margin_ranking_loss triplet_margin_loss triplet_margin_with_distance_loss gaussian_nll_loss": [
        "F.@(f(B, C), f(B, C), f(B, C), reduction=R)"
    ],
    "CTCLoss": ["nn.@(reduction=R)(f(6, B, C), i(B, 2) + 1, i(B) + 1, i(B) + 1)"],
    "ctc_loss": ["F.@(f(6, B, C), i(B, 2) + 1, i(B) + 1, i(B) + 1)"],
    "AdaptiveLogSoftmaxWithLoss": ["nn.@(C, 6, [2, 4], 1.0)(f(B, C), i(B)).output"],
    "LinearCrossEntropyLoss": ["nn.@(C, D, reduction=R)(f(B, C), i(B))"],
    "linear_cross_entropy": ["F.@(f(B, C), f(D, C), i(B), reduction=R)"],
    "CosineSimilarity PairwiseDistance": ["nn.@()(f(B, C), f(B, C))"],
    "cosine_similarity pairwise_distance": ["F.@(f(B, C), f(B, C))"],
    "Sequential": [
        "nn.@(nn.Linear(C, D), nn.Tanh(), nn.Linear(D, N))[P:](f(B, C))",
        "nn.@(nn.Linear(C, D)).append(nn.Linear(D, N))(f(B, C)).transpose(0, -1)",
    ],
    "ModuleList": ["nn.@([nn.Linear(C, D), nn.Linear(C, N)])[A](f(B, C))"],
    "ModuleDict": ["nn.@({'a': nn.Linear(C, D)})['a'](f(B, C))"],
    "ParameterList": ["nn.@([f(C, D), nn.Parameter(f(C))])[A].unsqueeze(0)"],
    "ParameterDict": ["nn.@({'a': nn.Parameter(f(C, D))}).a.unsqueeze(0)"],
}
ACCEPTED = """
nn.Conv2d(2, 3, 3, stride=(2,))(torch.ones(1, 2, 5, 5))
nn.InstanceNorm1d(3)(torch.ones(2, 4, 5))
nn.Dropout2d()(torch.ones(2, 3, 4))
nn.Linear(torch.tensor(3), 2)(torch.ones(3))
F.linear(torch.ones(2, 3), torch.ones(4, 3), torch.ones(1))
F.batch_norm(torch.ones(2, 3, 4), torch.ones(3), torch.ones(3), None, torch.ones(1, 3))
F.margin_ranking_loss(torch.ones(1, 4), torch.ones(6, 4), torch.ones(6, 4))
F.l1_loss(torch.ones(2, 3), torch.ones(3))
F.one_hot(torch.arange(3))
F.conv1d(torch.ones(1, 2, 5).long(), torch.ones(3, 2, 2).long())
F.avg_pool2d(torch.ones(1, 4, 4).long(), 2)
nn.CircularPad1d((-2, 1))(torch.ones(6, 1, 1))
nn.ModuleDict({"freeze": nn.ReLU()})["freeze"](torch.ones(2))
"""
# The checker follows shapes, and not values or the limits of single kernels.
NOT_ABOUT_SHAPES = re.compile(
    r"not implemented for|[Pp]adding_idx|INTERNAL ASSERT|input image \(T|^output with shape"
    r"|Feature dropout requires|var is of incorrect size"
)


def generate(template, name, rng):
    rank = int(match[1]) if (match := re.search(r"(\d)d$", name)) else 2
    usual = {letter: rng.choice([2, 3, 4, 4, 6]) for letter in "BCDL"}

    def size(letter):
        return rng.choice([usual[letter]] * 14 + [1, 5])

    def tensor(match):
        dtype = {"f": "float32", "i": "int64", "b": "bool"}[match[1]]
        sizes = rng.choice(["({},)"] * 14 + ["({},)[1:]", "(1, {})"]).format(match[2])
        return f"torch.zeros({sizes}, dtype=torch.{dtype})"

    def sizes(count, choices):
        return ", ".join(str(rng.choice(choices)) for _ in range(count))

    makers = {
        **{letter: lambda letter=letter: size(letter) for letter in usual},
        "N": lambda: rng.choice([1, 1, 2, 2, 3]),
        "P": lambda: rng.choice([0, 0, 1, 1, 2]),
        "A": lambda: rng.choice([0, 1, 1, 2, -1, -1, -2]),
        "K": lambda: rng.random() < 0.5,
        "R": lambda: repr(rng.choice(["none", "none", "mean"])),
        "T": lambda: rng.choice([sizes(1, [1, 2, 3]), f"({sizes(rank, [1, 2, 3])},)"]),
        "X": lambda: f"f({sizes(rng.choice([1, 2, 3, 4, 4, 5]), [1, 2, 3, 4, 6])})",
        "Y": lambda: f"f({size('B')}, {size('C')}, {sizes(rank, [1, 3, 4, 5, 7, 8])})",
    }
    code = re.sub(r"(?<![.\w])[A-EK-Y]\b", lambda match: str(makers[match[0]]()), template)
    code = re.sub(r"\b([fib])\(([^()]*)\)", tensor, code)
    return code.replace("@", name).replace("#", str(rank))


def outcomes_of(names, count, seed=0):
    rng = random.Random(seed)
    cases = [(name, each) for name in names.split() for each in TEMPLATES[names] * count]
    return compare(SETUP, [generate(template, name, rng) for name, template in cases])


def is_missed(outcome):
    """Whether PyTorch raises, and the checker neither says so nor gives the shape up."""
    is_sure = outcome.said is not None and "..." not in outcome.said
    return outcome.is_missed and is_sure and not NOT_ABOUT_SHAPES.search(str(outcome.error))


@pytest.mark.sweep
@pytest.mark.parametrize("names", TEMPLATES, ids=lambda names: names.split()[0])
def test_layers_give_pytorchs_results_and_errors(names):
    outcomes = outcomes_of(names, count=4)
    bad = [each for each in outcomes if each.is_wrong or is_missed(each)]
    assert not bad, "\n".join(map(str, bad[:5]))
    assert sum(each.is_exact for each in outcomes) >= len(outcomes) / 2


def test_packed_sequences_and_distributions():
    setup = f"""{SETUP}
from torch.distributions import Categorical
from torch.distributions.normal import Normal
from torch.nn.utils.rnn import pack_padded_sequence as pack, pad_packed_sequence as pad
x, lengths = torch.ones(2, 5, 3), torch.tensor([5, 4])"""
    expressions = [
        "pad(nn.GRU(3, 4)(pack(x, lengths, True))[0], total_length=6)",
        "nn.LSTM(3, 4, batch_first=True, bidirectional=True)(pack(x, lengths, True))[1]",
        "nn.RNN(4, 4)(pack(x, lengths, True))",
        "pad(pack(x.transpose(0, 1), lengths), True, total_length=5)",
        "Normal(x, 1.0).rsample((7,))",
        "Normal(x[0], scale=x[0, 0]).log_prob(x)",
        "Normal(x, x.mT)",
        "Categorical(logits=x).sample()",
        "Categorical(x).entropy()",
        "Categorical(x).log_prob(torch.zeros(3).long())",
    ]
    assert_agrees(setup, expressions)


def test_what_only_modkit_refuses_is_no_false_alarm():
    outcomes = compare(SETUP, ACCEPTED.strip().splitlines())
    assert [each for each in outcomes if each.error or each.is_wrong] == []


def test_every_layer_that_modkit_answers_for_has_a_template():
    tested = {name for names in TEMPLATES for name in names.split()}
    for ours, theirs in (nn, torch.nn), (nn.functional, torch.nn.functional):
        shared = {name for name in ours.__all__ if callable(getattr(theirs, name, None))}
        assert shared <= tested
