"""A second race checker, which shares no code or table with the simulator, and what it is for.

It reads the IR that `compile --emit-pto-ir` prints, and knows only the ops of the random programs
and of the model kernels. It computes no values: an integer in memory is 3, as in a simulation
without arguments.
"""
