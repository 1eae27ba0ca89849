features:
  n_mels: 13
  frames: 28
net:
  filters: 10
  kernel: 5
  dilations: [1, 2]
  keywords: 6
loader:
  batch_size: 4
  drop_last: true
epochs: 1
