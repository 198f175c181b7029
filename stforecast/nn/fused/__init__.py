"""The cells' fast path on the CPU: a whole sequence as one step of autograd.

torch does the matrix products. All that lies between them runs in a few kernels, which are traced from the equations
in `nn/cells.py` and compiled in memory by llvmlite.
"""
