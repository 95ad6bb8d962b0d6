// Every kernel, as one module. build.rs compiles it for the GPU, and ../emulator.cpp includes it for the host.

#include "common.cuh"

#include "buffers.cuh"
#include "conv.cuh"
#include "conv_gradient.cuh"
#include "elementwise.cuh"
#include "pointwise.cuh"
#include "pool.cuh"
