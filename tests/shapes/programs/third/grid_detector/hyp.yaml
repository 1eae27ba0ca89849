image_size: 24
stride: 4
names: [square, bar, dot]
anchors:
  - [4, 4]
  - [9, 3]
widths: [10, 12]
batch: 7
images: 14
box_gain: 5.0
