// Kernels outside the plan: drawing a batch, and the norm and scale of flat buffers.

struct Pick {
    unsigned index;
    int flip, down, right;
};

// `pixels` are bytes where `scales` gives each channel's scale and shift, and otherwise floats.
KERNEL(feed, Map to, const void *pixels, const Pick *picks, int count, const float *scales) {
    const Position at = to.own();
    if (at.row >= to.rows()) return;
    Quad values = {};
    EACH(i, 4) {
        const int sample = to.first_sample(at.block) + i;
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
    to.at(at.row, at.channel) = values;
}

// The grid is ranges by slices. Double precision, since the squares of exploding gradients leave the range of single.
KERNEL(squares, const float *values, const size_t *ranges, double *sums) {
    const size_t start = ranges[2 * blockIdx.x], end = ranges[2 * blockIdx.x + 1];
    double sum = 0.0;
    for (size_t index = start + blockIdx.y * THREADS + threadIdx.x; index < end; index += gridDim.y * THREADS) {
        sum += double(values[index]) * values[index];
    }
    sum = block_sum({sum, 0.0}).first;
    if (threadIdx.x == 0) sums[blockIdx.x * gridDim.y + blockIdx.y] = sum;
}

KERNEL(multiply, float *values, int len, float factor) {
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < len) values[index] *= factor;
}
