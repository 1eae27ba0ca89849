import argparse
import dataclasses

import numpy as np
import optax
import wine
from flow import RealNVP

import modkit as mk


@dataclasses.dataclass(frozen=True)
class Options:
    components: int = 9
    cultivars: int = 3
    hidden: int = 16
    depth: int = 2
    batch_size: int = 22
    epochs: int = 2


def parse_options() -> Options:
    parser = argparse.ArgumentParser()
    for option in dataclasses.fields(Options):
        parser.add_argument(f"--{option.name}", type=option.type, default=option.default)
    return Options(**vars(parser.parse_args()))


def negative_log_likelihood(flow, x, context):
    return -flow.log_prob(x, context).mean()


def main() -> None:
    options = parse_options()
    train, test = wine.load(options.components, options.batch_size)
    flow = RealNVP(options.components, options.cultivars, options.hidden, options.depth)
    trainer = mk.Trainer(flow, optax.adam(1e-3), negative_log_likelihood)
    trainer.fit(train, options.epochs, validation=test)
    sample = mk.ModuleHolder(flow).compiled(RealNVP.sample)
    print(sample(np.eye(options.cultivars, dtype=np.float32)))


if __name__ == "__main__":
    main()
