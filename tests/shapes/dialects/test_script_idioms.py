"""Idioms of whole training scripts, each of which would hide the shapes that come after it."""

import pytest

from tests.shapes.checking import expect
from tests.shapes.dialects.test_torch import expect_of_torch


@pytest.mark.parametrize("limit", ["500", "int(open('limit').read())"])
def test_a_table_of_positions_has_room_for_a_padded_batch(limit):
    expect_of_torch(f"""
        from torch.utils.data import DataLoader
        texts = [torch.tensor([ord(c) for c in word]) for word in open("words").read().split()]
        positions = torch.zeros({limit}, 1)
        for ids in DataLoader(texts, batch_size=8, collate_fn=nn.utils.rnn.pad_sequence):
            ids + positions[: len(ids)]
            ids + torch.zeros(20, 1)  # shape: longest and 20
    """)


def test_options_that_one_branch_adds_leave_the_other_parameters_alone():
    expect_of_torch("""
        from torch.utils.data import DataLoader, TensorDataset
        rows, options = TensorDataset(torch.zeros(100, 3)), {"batch_size": 4}
        if torch.cuda.is_available():
            options.update(pin_memory=True)
        if torch.backends.mps.is_available():
            options["num_workers"] = 2
        for (x,) in DataLoader(rows, **options):
            reveal_shape(x)  # reveal: (4, 3)
        larger = {"batch_size": 8} if torch.cuda.is_available() else {}
        for (x,) in DataLoader(rows, **larger):
            reveal_shape(x)  # reveal: (batch, 3)

        def make(width=5, batch_size=2, **rest):
            return torch.zeros(width, batch_size)
        reveal_shape(make(**larger))  # reveal: (5, batch_size)
        wider = {"width": 6} if torch.cuda.is_available() else {}
        reveal_shape(make(**wider, **larger))  # reveal: (width, batch_size)
        reveal_shape(torch.zeros(larger.get("depth", 7)))  # reveal: (7,)
    """)


def test_the_special_methods_for_attributes_can_be_called_by_name():
    expect_of_torch("""
        net = nn.Module()
        net.__setattr__("step_%d" % 1, nn.Linear(3, 2))
        net.__getattr__("step_1")(torch.zeros(4))  # shape: 3 features
    """)


def test_reading_the_globals_changes_none_of_them():
    expect("""
        width = 3
        def square():
            return jnp.ones((width, width))
        logged = {name: globals()[name] for name, _ in globals().items()}
        mk.reveal_shape(globals()["square"]())  # reveal: (3, 3)
        globals()["width"] = 4
        jnp.ones(width) + jnp.ones(4)
    """)


def test_a_file_of_settings_that_is_executed_is_followed():
    expect(
        """
        width, depth = 3, 2
        exec(open("overrides.py").read())
        mk.reveal_shape(jnp.ones((width, depth)))  # reveal: (5, 2)
        exec(open("missing.py").read())
        jnp.ones(width) + jnp.ones(4)
        """,
        overrides="width = 5",
    )


def test_sparse_products_and_parallel_calls_keep_their_shapes():
    expect_of_torch("""
        hidden = nn.parallel.data_parallel(nn.Linear(3, 2), torch.zeros(6, 3), range(2))
        reveal_shape(torch.spmm(torch.ones(4, 6).to_sparse(), hidden))  # reveal: (4, 2)
    """)


def test_a_fractional_size_is_blamed_on_its_layer():
    expect_of_torch("""
        nn.Conv2d(8, 32 / 4, 1)  # shape: needs an integer for out_channels
        class Squeeze(nn.Module):
            def __init__(self, width: int):
                self.conv = nn.Conv2d(width, width / 4, 1)  # shape: Conv2d needs integer sizes
    """)


def test_a_layer_whose_size_numpy_computed_keeps_its_other_sizes():
    expect_of_torch("""
        layer = nn.Linear(np.array((2, 3)).prod() + np.prod((4,)), 5)
        reveal_shape(layer(torch.zeros(7, 10)))  # reveal: (7, 5)
    """)


def test_an_image_splits_into_its_bands():
    expect("""
        from PIL import Image
        first, _, _ = Image.new("YCbCr", (6, 4)).split()
        mk.reveal_shape(np.asarray(first))  # reveal: (4, 6)
    """)


def test_a_resnet_is_followed_through_changes_to_its_ends():
    expect_of_torch("""
        from torchvision import models
        net, x = models.resnet50(weights="DEFAULT"), torch.zeros(2, 3, 224, 224)
        reveal_shape(net(x))  # reveal: (2, 1000)
        trunk = nn.Sequential(*list(net.children())[:-2])
        reveal_shape(trunk(x))  # reveal: (2, 2048, 7, 7)
        net.layer4[0].conv2.stride = net.layer4[0].downsample[0].stride = (1, 1)
        trunk(x) + torch.zeros(14, 14)
        small = models.resnet18()
        small.fc = nn.Linear(2048, 10)
        small(x)  # shape: takes 2048 features, got 512
    """)


def test_an_environment_gives_observations_of_its_own_size():
    expect("""
        import gymnasium as gym
        env = gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 100)
        env = gym.wrappers.TransformObservation(env, lambda seen: seen * 2, None)
        policy = nn.Linear(env.observation_space.shape[0], env.action_space.n)
        mk.reveal_shape(policy(env.reset()[0]))  # reveal: (2,)
        envs = gym.vector.SyncVectorEnv([lambda: gym.make("Pendulum-v1")] * 5)
        seen, reward, _, _, _ = envs.step(None)
        mk.reveal_shape(seen * reward[:, None])  # reveal: (5, 3)
        policy(gym.make("Unlisted-v0").reset()[0])
        gym.make("LunarLander-v3", continuous=True).action_space.sample() + jnp.ones(2)
        policy(seen)  # shape: takes 4 features
    """)


def test_wrappers_fix_the_size_of_an_unknown_environments_frames():
    expect("""
        import gymnasium as gym
        env = gym.wrappers.ResizeObservation(gym.make("ALE/Pong-v5"), (64, 48))
        env = gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(env), 4)
        mk.reveal_shape(env.reset()[0])  # reveal: (4, 64, 48)
    """)
