from dataclasses import dataclass, field


@dataclass
class ModelConfig:
    symbols: int = 17
    embed: int = 8
    encoder_hidden: int = 11
    decoder_hidden: int = 14


@dataclass
class RunConfig:
    model: ModelConfig = field(default_factory=ModelConfig)
    longest: int = 6
    pairs: int = 4
    batch_size: int = 4
    epochs: int = 1
