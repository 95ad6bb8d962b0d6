// Depthwise convolutions. A block takes neighbouring columns of one channel, so that their windows meet in the cache.

// The taps that are read together: those of a 3×3 filter.
constexpr int TAPS = 9;

// The sweep alone decides the direction.
KERNEL(conv_depthwise, Map from, Map to, int add, const float *weights, Sweep sweep) {
    const Phase phase(sweep, to);
    const int channel = phase.block;
    const int count = phase.terms->count;
    weights += sweep.weight<false>(channel);
    const Slice slice(phase.columns);
    await_inputs();
    for (int column = slice.start + threadIdx.x; column < slice.end; column += THREADS) {
        const Position at = phase.locate(column);
        const Window window = phase.window(from, at, channel);
        Quad total = {};
        for (int first = 0; first < count; first += TAPS) {
            EACH(k, TAPS) {
                const Term term = phase.terms[first + k];
                add_scaled(total, window.read(from, term), weights[term.weight]);
            }
        }
        to.put(phase.result(to, at, channel), total, add);
    }
}

// The grid covers the last panel's padding too, which gets zeros.
KERNEL_FOR(3, gradient_depthwise, Map x, Map dy, float *slices, Sweep sweep) {
    const Phase phase(sweep, dy);
    unsigned tile = blockIdx.x;
    const int channel = take(tile, div_ceil(dy.channels, PANEL) * PANEL);
    const Term *terms = phase.terms + tile * TAPS;

    float totals[TAPS] = {};
    const Slice slice(channel < dy.channels ? phase.columns : 0);
    await_inputs();
    for (int column = slice.start + threadIdx.x; column < slice.end; column += THREADS) {
        const Position at = phase.locate(column);
        const Window window = phase.window(x, at, channel);
        const Quad gradient = dy.data[phase.result(dy, at, channel)];
        EACH(k, TAPS) add_dot(totals[k], window.read(x, terms[k]), gradient);
    }

    block_sum(totals);
    float *gradient = gradient_slice(slices, sweep, 0) + sweep.weight<false>(channel);
    EACH(k, TAPS) if (threadIdx.x == k && int(tile) * TAPS + k < terms->count) gradient[terms[k].weight] = totals[k];
}
