// Kernels outside the plan: drawing a batch, and work on flat buffers.

struct Pick {
    unsigned index;
    int flip, down, right;
};

// `pixels` are bytes where `scales` gives each channel's scale and shift, and otherwise floats.
KERNEL(feed, Map to, const void *pixels, const Pick *picks, int count, const float *scales) {
    await_inputs();
    const Position at = to.own();
    if (at.y >= to.height) return;
    Quad values = {};
    EACH(i, 4) {
        const int sample = 4 * at.quad + i;
        if (sample >= count) continue;
        const Pick pick = picks[sample];
        const int y = at.y + unsigned(pick.down), x = at.x + unsigned(pick.right);
        if (!to.holds(y, x)) continue;
        const size_t line = (size_t(pick.index) * to.channels + at.channel) * to.height + y;
        const size_t index = line * to.width + (pick.flip ? to.width - 1 - x : x);
        values[i] = scales ? static_cast<const unsigned char *>(pixels)[index] * scales[2 * at.channel] +
                                 scales[2 * at.channel + 1]
                           : static_cast<const float *>(pixels)[index];
    }
    to[at] = values;
}

// The grid is ranges by slices. Double precision, since the squares of exploding gradients leave the range of single.
KERNEL(squares, const float *values, const size_t *ranges, double *sums) {
    await_inputs();
    const size_t start = ranges[2 * blockIdx.x], end = ranges[2 * blockIdx.x + 1];
    double sum[1] = {};
    for (size_t index = start + blockIdx.y * THREADS + threadIdx.x; index < end; index += gridDim.y * THREADS) {
        sum[0] += double(values[index]) * values[index];
    }
    block_sum(sum);
    if (threadIdx.x == 0) sums[blockIdx.x * gridDim.y + blockIdx.y] = sum[0];
}

KERNEL(multiply, float *values, int len, float factor) {
    await_inputs();
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < len) values[index] *= factor;
}

KERNEL(copy_floats, const float *from, float *to, int len) {
    await_inputs();
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < len) to[index] = from[index];
}

struct Swap {
    unsigned place;
    float value;
};

KERNEL(exchange, float *values, Swap *swaps, int count) {
    await_inputs();
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= count) return;
    const Swap swap = swaps[index];
    swaps[index].value = values[swap.place];
    values[swap.place] = swap.value;
}
