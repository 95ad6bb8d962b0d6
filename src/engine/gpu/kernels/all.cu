// Every kernel, as one module. build.rs compiles it for the GPU, and ../emulator.cpp includes it for the host.

#ifdef __CUDACC__
#include "hardware.cuh"
#endif

#include "common.cuh"

#include "activation.cuh"
#include "slabs.cuh"
#include "sweep.cuh"

#include "buffers.cuh"
#include "conv_depthwise.cuh"
#include "conv_direct.cuh"
#include "conv_tiled.cuh"
#include "derived.cuh"
#include "elementwise.cuh"
#include "loss.cuh"
#include "pointwise.cuh"
#include "pool.cuh"
#include "sets.cuh"
