data:
  root: images
  resize: 24
  crop: 20
  batch_size: 6
model:
  in_channels: 3
  channels: [8, 14]
  hidden: 18
  num_classes: 4
train:
  epochs: 1
  lr: 0.001
