"""A layer's result is remembered, and is never stale."""

from tests.shapes.checking import expect


def test_a_layer_is_followed_again_when_anything_that_it_reads_has_changed():
    expect("""
        sizes = {"out": 2}
        class Cut(mk.Module):
            scale = 1
            def forward(self, x):
                return jnp.ones((sizes["out"], self.scale, rows, self.training + 1))
        layer, rows, x = Cut(), 3, jnp.ones(1)
        mk.reveal_shape(layer(x))  # reveal: (2, 1, 3, 2)
        sizes["out"] = 4
        mk.reveal_shape(layer(x))  # reveal: (4, 1, 3, 2)
        Cut.scale = 5
        mk.reveal_shape(layer(x))  # reveal: (4, 5, 3, 2)
        rows = 6
        mk.reveal_shape(layer(x))  # reveal: (4, 5, 6, 2)
        mk.reveal_shape(layer.eval()(x))  # reveal: (4, 5, 6, 1)
    """)
