# The built-in sample: temperature at 28 weather stations in Belgium, three hours ahead.
data:
  files: [sample:vlinder]
  targets: [temperature]
forecast:
  horizon: 3h
