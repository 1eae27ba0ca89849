"""PyTorch's modules as people write them. tests/parity compares each layer with PyTorch's own."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

from modkit.shapes.hosts.command import main
from tests.shapes.checking import expect

HEADER = """\
import torch, torch.nn as nn, torch.nn.functional as F
from einops.layers.torch import Rearrange, Reduce
from modkit import reveal_shape
"""


def expect_of_torch(text):
    expect(HEADER + textwrap.dedent(text))


def test_a_model_is_followed_through_parameters_buffers_and_initialisers():
    expect_of_torch("""
        class Net(nn.Module):
            def __init__(self, width):
                super(Net, self).__init__()
                self.token = nn.Parameter(nn.init.normal_(torch.empty(1, 1, width)))
                self.register_buffer("positions", torch.zeros(5, width), persistent=False)
                self.add_module("head", nn.utils.weight_norm(nn.Linear(width, 3)))
                self.apply(self.start)

            def start(self, layer):
                if isinstance(layer, nn.Linear):
                    layer.weight.data.normal_()
                    nn.init.zeros_(layer.bias)

            @torch.no_grad()
            def forward(self, x):
                x = torch.cat([self.token.expand(len(x), -1, -1), x], 1)
                return self.head(x + self.positions)

        net = nn.DataParallel(Net(8)).to("cpu").eval()
        reveal_shape(net(torch.ones(2, 4, 8)))  # reveal: (2, 5, 3) float32
        net(torch.ones(2, 6, 8))  # shape: got 7 and 5
    """)


def test_a_class_is_checked_with_no_call():
    expect_of_torch("""
        class Block(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

            def forward(self, x):
                return self.down(self.up(x))  # shape: down (Linear) takes 2*width features
    """)


def test_messages_use_pytorchs_words():
    expect_of_torch("""
        nn.Linear(3, 4)(torch.ones(2, 3).long())  # shape: Use .float()
        nn.Conv2d(3, 4, 1)(torch.ones(2, 8, 8, 3))  # shape: torch.movedim
        nn.Softmax(2)(torch.ones(2, 3))  # shape: works on dim 2
    """)


def test_einops_layers_give_tensors():
    expect_of_torch("""
        model = nn.Sequential(Rearrange("b (n p) -> b n p", p=4), Reduce("b n p -> b p", "mean"))
        reveal_shape(model(torch.ones(2, 12)).transpose(0, 1))  # reveal: (4, 2)
        model(torch.ones(2, 10))  # shape: a size that 4 divides
    """)


def test_subclasses_of_layers_and_children():
    expect_of_torch("""
        class Causal(nn.Conv1d):
            def forward(self, x):
                return super().forward(F.pad(x, (self.kernel_size[0] - 1, 0)))

        class Stem(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.pool, self.spare = Causal(2, 4, 3), nn.MaxPool1d(2), [nn.ReLU()]
                self.head = nn.Linear(9, 9)

        stem = Stem()
        trunk = nn.Sequential(*list(stem.children())[:-1])
        reveal_shape(trunk(torch.ones(5, 2, 8)))  # reveal: (5, 4, 4)
        reveal_shape(stem._modules["conv"].weight.flatten(1))  # reveal: (4, 6)
        reveal_shape(torch.ones(stem.pool.stride * 3))  # reveal: (6,)
    """)


def test_a_users_layer_inside_one_of_pytorchs_is_given_tensors():
    expect_of_torch("""
        class Layer(nn.TransformerEncoderLayer):
            def forward(self, src, *masks, **options):
                hidden = self.linear1(src).transpose(0, 1)
                return self.linear2(hidden).view(src.size(0), -1, 4)

        encoder = nn.TransformerEncoder(Layer(4, 2, 8), 2)
        reveal_shape(encoder(torch.ones(5, 3, 4)))  # reveal: (5, 3, 4)
    """)


def test_what_replaces_weights_or_outputs_is_no_false_alarm():
    expect_of_torch("""
        pruned = nn.Linear(8, 4)
        pruned.weight.data = pruned.weight.data[:, :6]
        reveal_shape(pruned(torch.ones(2, 6)))  # reveal: (2, 4)

        hooked = nn.Linear(8, 4)
        hooked.register_forward_pre_hook(lambda layer, args: args[0].flatten(1))
        hooked(torch.ones(3, 2, 4))

        class Transposed(nn.Conv1d):
            def _conv_forward(self, x, weight, bias):
                return F.conv1d(x.mT, weight, bias)

        Transposed(2, 4, 1)(torch.ones(3, 9, 2))
    """)


def test_custom_functions_checkpoints_and_assertions_are_followed():
    expect_of_torch("""
        from torch.utils.checkpoint import checkpoint

        class Halve(torch.autograd.function.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x[:, ::2]

        class Net(nn.Module):
            def forward(self, x):
                x = checkpoint(Halve.apply, x, use_reentrant=False)
                torch._assert(x.size(1) == 4, "needs 8 columns")  # shape: needs 8 columns
                return x

        reveal_shape(Net()(torch.ones(2, 8)))  # reveal: (2, 4)
        Net()(torch.ones(2, 6))
    """)


def test_a_loss_that_broadcasts_a_column_is_suspect():
    expect_of_torch("F.mse_loss(torch.ones(4, 1), torch.ones(4))  # shape-suspect: broadcasts")


def test_checking_imports_neither_pytorch_nor_jax(tmp_path):
    (tmp_path / "model.py").write_text(HEADER + "nn.Linear(3, 4)(torch.ones(5))")
    script = """
import sys
from modkit.shapes import check_module
report = check_module("model", {"model": "model.py"}.get)
print(len(report.findings), {"torch", "jax"} & {*sys.modules})
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().strip() == "1 set()"


def test_an_assertion_that_is_not_about_sizes_is_no_mistake():
    expect_of_torch("""
        class Detector(nn.Module):
            def forward(self, x, targets=None):
                if self.training:
                    torch._assert(False, "needs targets")
                return x

        Detector()(torch.ones(2))
    """)


def test_a_common_factor_of_two_equal_sizes_is_not_taken_for_zero():
    expect_of_torch("""
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.width, self.head = width, nn.Linear(width, 3)

            def forward(self, x):
                a, b, c = x.shape
                assert self.width * a * a == self.width * b * b
                return self.head(x)
    """)


def test_the_manuals_example_gives_the_message_that_it_shows(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs/checking-pytorch.md").read_text()
    program, message = (
        re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("py", "text")
    )
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(program)
    main(["check", "model.py"])
    assert message in capsys.readouterr().out


def test_a_gathered_column_against_a_vector_is_suspect():
    expect_of_torch("""
        q = torch.ones(8, 3).gather(1, torch.zeros(8, dtype=torch.long).unsqueeze(1))
        q.squeeze(1) - torch.ones(8)
        q - torch.ones(8)  # shape-suspect: to (8, 8)
    """)


def test_a_ratio_that_is_annotated_as_a_float_may_be_an_integer():
    expect_of_torch("""
        class Block(nn.Module):
            def __init__(self, width: int, ratio: float):
                super().__init__()
                self.up = nn.Linear(width, width * ratio)

        def halved(width: int, ratio: float):
            return torch.ones(width * ratio / 2)  # shape: integer sizes
    """)


def test_an_annotation_of_a_tuple_of_one_is_not_trusted():
    expect_of_torch("""
        def area(size: tuple[int]):
            height, width = size
            return torch.ones(height * width)
    """)


def test_an_annotation_that_the_code_contradicts_is_left_to_the_type_checker():
    expect_of_torch("""
        def join(points: tuple[torch.Tensor, torch.Tensor] | None, parts: torch.Tensor):
            return torch.cat(parts).view(points.shape[0], -1)
    """)
