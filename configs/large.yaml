# Years of readings from thousands of sensors, on several GPUs:
#   stforecast train flow.zarr --nodes sensors.csv --config configs/large.yaml --devices 8
# The defaults draw at most 16,000 windows, which is 4 % of the training origins in five years of five-minute steps.
# These draw 1.3 million, so each is seen about three times. They are a starting point, and have not been tuned.
split:
  scored: 4000
model:
  hidden: 64
  head: 256
train:
  steps: 20000
  batch_size: 64  # of all devices together
  learning_rate: 0.003
  closing_share: 0.15
  validations: 40
  patience: 8
  checkpoint_minutes: 10
