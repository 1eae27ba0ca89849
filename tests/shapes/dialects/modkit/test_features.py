"""modkit's loops, interception, adapters and Trainer options keep shapes known."""

from tests.shapes.checking import expect

MODEL = """
        class Net(mk.Module):
            def __init__(self):
                self.first = nn.Linear(3, 4)
                self.scales = nn.ParameterList([mk.Parameter(jnp.ones(4))])
                self.heads = nn.ParameterDict({"main": mk.Parameter(jnp.ones((4, 5)))})
            def forward(self, x):
                return (self.first(x) * self.scales[0].value) @ self.heads["main"].value
        net, x = Net(), jnp.ones((2, 3))
"""


def test_loops_and_branches():
    expect(f"""{MODEL}
        mk.reveal_shape(mk.scan(lambda c, _: (c, net(c)), x, None, 7)[1])  # reveal: (7, 2, 5)
        mk.reveal_shape(mk.cond(True, net, net, x))  # reveal: (2, 5)
        mk.fori_loop(0, 3, lambda i, c: net(c), x)  # shape: carry
        mk.while_loop(lambda c: c > 0, lambda c: c, x)  # shape: a condition of rank 0
    """)


def test_capture_and_patch():
    expect(f"""{MODEL}
        with mk.capture(net, "first") as seen, mk.patch(net, {{"first": lambda y: y[:1]}}):
            mk.reveal_shape(net(x))  # reveal: (1, 5)
        mk.reveal_shape(seen["first"])  # reveal: (1, 4)
        mk.reveal_shape(net.get_submodule("first")(x))  # reveal: (2, 4)
    """)


def test_what_changes_weights_and_no_shape():
    expect(f"""{MODEL}
        with mk.abstract():
            large = Net()
        nn.utils.parametrizations.weight_norm(net.first)
        with mk.autocast(jnp.bfloat16):
            mk.reveal_shape(nn.utils.lora(large, "first", rank=2, alpha=2)(x))  # reveal: (2, 5)
        mk.reveal_shape(mk.ModuleHolder(net).compiled(Net.forward, donate="x")(x))  # reveal: (2, 5)
    """)


def test_a_trainers_options():
    expect(f"""{MODEL}
        class Watch(mk.callbacks.Callback):
            def __init__(self, model):
                self.model = model
        def loss(net, x):
            return mk.Mean(net(x).sum(), len(x))
        trainer = mk.Trainer(net, optax.sgd(0.1), loss, accumulate=2, precision="bfloat16", ema=0.9)
        trainer.fit([x], validation=[x], validate_every=2, callbacks=[Watch(net)])
        mk.reveal_shape(trainer.ema_model(x))  # reveal: (2, 5)
        mk.Trainer(net, optax.sgd(0.1), lambda net: mk.Mean(net(x), 2))  # shape: got (2, 5)
    """)
