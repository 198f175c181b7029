# Synthetic data: a simulated freeway whose jams travel upstream, so the graph has to matter.
# Compare with --set graph.kind=none.
data:
  files: [sample:synthetic-freeway]
forecast:
  horizon: 30min
