"""The cells' fast path on the CPU: a whole sequence as one step of autograd.

torch does most matrix products. All that lies between them runs in a few kernels, which are traced from the equations
in `nn/cells.py` and compiled in memory by llvmlite. From the top down:

- `sequence` is the autograd function. It turns the cells' [node, time, batch, channel] into [step, sample, node,
  channel], which all below it use.
- `forward` and `backward` are the two passes, over the buffers of a `workspace`.
- `pointwise`, `sweeps` and `outer` are the kernels: a cell's equation, a basis's products, and a weight's gradient.
- `lanes` and `kernel` write and compile them, and `launch` runs them.
"""
