from tests.shapes.checking import expect


def test_inspecting_a_model_raises_no_alarm_and_keeps_what_is_known():
    expect("""
        from modkit.tracing import text

        @text.register
        def _(value: range) -> str:
            return "range"

        net = mk.ModuleHolder(nn.Linear(4, 2))
        with mk.trace(time=True) as log:
            y = net(jnp.ones((3, 4)))
        log.save("trace.json")
        print(mk.summary(net, mk.TensorType(jnp.float32, ("batch", 4)), depth=1).parameters)
        print(mk.explain(net, jnp.ones((3, 4)), engine="gpu", training=True))
        mk.export(net, jnp.ones((3, 4)), path="net.stablehlo", platforms=["cpu"])
        mk.reveal_shape(y)  # reveal: (3, 2)
        mk.reveal_shape(net(jnp.ones(4)))  # reveal: (2,)
    """)


def test_an_input_that_does_not_fit_the_inspected_model_is_found():
    expect("""
        mk.summary(nn.Linear(4, 2), jnp.ones((3, 5)), depth=1)  # shape: takes 4 features
    """)
