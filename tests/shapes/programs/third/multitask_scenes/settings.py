from dataclasses import dataclass, field


@dataclass
class DataSettings:
    scenes: int = 10
    height: int = 12
    width: int = 16
    batch_size: int = 5


@dataclass
class Settings:
    data: DataSettings = field(default_factory=DataSettings)
    base_channels: int = 7
    segment_classes: int = 4
    scene_classes: int = 9
    task_weights: dict = field(default_factory=lambda: {"mask": 1.0, "depth": 0.5, "scene": 0.2})
    lr: float = 1e-3

    @property
    def deep_channels(self):
        return self.base_channels * 2
