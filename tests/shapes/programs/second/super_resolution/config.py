from dataclasses import dataclass


@dataclass
class Settings:
    folder: str = "photos"
    crop: int = 18
    scale: int = 3
    colours: int = 3
    features: int = 8
    batch_size: int = 2
    epochs: int = 1

    @property
    def low_res(self):
        return self.crop // self.scale
