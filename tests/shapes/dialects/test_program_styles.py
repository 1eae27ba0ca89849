"""Ways to organise a program, each of which hides all its shapes unless it is followed."""

import pytest

from tests.shapes.checking import expect


def test_a_chex_dataclass_is_a_pytree():
    expect("""
        import chex
        @chex.dataclass
        class Batch:
            x: chex.Array
        batch = Batch(x=jnp.ones(2)).replace(x=jnp.ones((8, 3)))
        chex.assert_tree_all_finite(batch)
        mk.reveal_shape(jax.vmap(lambda each: each.x.sum())(batch))  # reveal: (8,)
        dict(batch)["x"] + batch["x"]
    """)


FUNCTION = """
    MODELS = {}
    def register(cls):
        MODELS[cls.__name__] = cls
        return cls
"""
OBJECT = """
    class Registry:
        def __init__(self):
            self.entries = {}
        def register(self, cls):
            self.entries[cls.__name__] = cls
            return cls
        def __getitem__(self, name):
            return self.entries[name]
    MODELS = Registry()
"""


@pytest.mark.parametrize(("home", "decorator"), [(FUNCTION, ""), (OBJECT, "MODELS.")], ids=range(2))
def test_a_registry_has_the_classes_that_other_files_enter(home, decorator):
    models = f"import registry\n@registry.{decorator}register\nclass Head(nn.Linear): ..."
    use = "import models, registry\nregistry.MODELS['Head'](4, 2)(jnp.ones(3))  # shape: 4 features"
    expect(use, registry=home, models=models)


def test_a_logger_leaves_its_arguments_as_they_are():
    expect("""
        from loguru import logger
        config = {"width": 3}
        logger.info("{}", config)
        mk.reveal_shape(jnp.ones(config["width"]))  # reveal: (3,)
    """)


@pytest.mark.parametrize("package", ["lightning", "lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize(
    ("hook", "finding"), [("other", "# shape: takes 4 features"), ("on_after_batch_transfer", "")]
)
def test_lightning_gives_its_steps_the_loaders_batches(package, hook, finding):
    expect(f"""
        import torch, {package} as L
        from torch.utils.data import DataLoader, TensorDataset
        class Data(L.LightningDataModule):
            def setup(self, stage):
                self.rows = TensorDataset(torch.ones(16, 3))
            def train_dataloader(self):
                return DataLoader(self.rows, batch_size=8)
        class Model(L.LightningModule):
            def __init__(self, width):
                super().__init__()
                self.save_hyperparameters()
                self.head = torch.nn.Linear(self.hparams.width, 2)
            def {hook}(self, batch, index):
                return [torch.ones(8, 4)]
            def training_step(self, batch, index):
                self.log("loss", self.head(batch[0]).sum())  {finding}
        L.Trainer(max_epochs=1).fit(Model(4), Data())
    """)
