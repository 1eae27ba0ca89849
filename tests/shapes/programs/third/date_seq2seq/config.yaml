data:
  examples: 24
  source_length: 19
  target_length: 12
model:
  embed_dim: 10
  encoder_hidden: 7
  decoder_hidden: 18
  bidirectional: true
train:
  batch_size: 6
  epochs: 1
  lr: 0.003
