# GCRN Model 2 as published (Seo et al., 2016), with none of our additions. Give it any data:
#   stforecast train readings.csv --config configs/paper.yaml
model:
  name: gcrn2-lstm
  peepholes: true
  embedding: plain
  decoder: recurrent
  dropout: 0
  members: 1
forecast:
  quantiles: [0.5]
  blend: false
train:
  optimizer: rmsprop
  learning_rate: 1e-3
  weight_decay: 0
  schedule: constant
  closing_share: 0
  patience: 5
  average_weights: false
  sensor_dropout: 0
