points: 25
coords: 3
shapes: 4
pose_dim: 2
widths: [9, 15]
batch_size: 6
epochs: 1
