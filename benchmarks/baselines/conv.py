"""The reference convolutional VAE in the textbook loop of trainers.py, with the same command line.

python conv.py textbook --data DIR --epochs 3
"""

import trainers
from torch import nn


class ConvVae(trainers.Vae):
    def __init__(self, **_: int) -> None:
        nn.Module.__init__(self)
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, stride=2, padding=1), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * 14 * 14, 32), nn.ReLU()),
            nn.Linear(32, 4),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(2, 64 * 14 * 14), nn.ReLU(), nn.Unflatten(1, (64, 14, 14))),
            *(nn.ConvTranspose2d(64, 32, 3, stride=2, padding=1, output_padding=1), nn.ReLU()),
            nn.Conv2d(32, 1, 3, padding=1),
            nn.Flatten(),
        )


if __name__ == "__main__":
    trainers.Vae = ConvVae
    trainers.main()
