// The small layers: copies, gates, dropout and local response norm.

// Offsets in whole batches of one value.
struct Pair {
    int from, to;
};

KERNEL(copy, Map from, Map to, int add, const Pair *pixels, int pixel_count, const Pair *channels, int channel_count) {
    await_inputs();
    unsigned index = blockIdx.x * THREADS + threadIdx.x;
    const int quad = take(index, to.quads());
    const Pair channel = channels[take(index, channel_count)];
    if (int(index) >= pixel_count) return;
    const Pair pixel = pixels[index];
    const Quad values = from.data[(pixel.from + channel.from) * to.quads() + quad];
    to.put((pixel.to + channel.to) * to.quads() + quad, values, add);
}

KERNEL(clear, Map map) {
    await_inputs();
    const unsigned index = blockIdx.x * THREADS + threadIdx.x;
    if (index < map.len()) map.data[index] = Quad{};
}

KERNEL(scale, Map x, Map gate, Map y, int add) {
    await_inputs();
    const Position at = x.own();
    if (at.y >= x.height) return;
    const Quad gates = gate[gate.pixels() == 1 ? Position{0, 0, at.channel, at.quad} : at];
    Quad values = x[at];
    EACH(i, 4) values[i] *= gates[i];
    y.put(at, values, add);
}

// The same hash as on the CPU, so that a seed gives the same masks on every device.
INLINE unsigned scramble(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

// The seed is read from memory, so that a recorded launch draws a new mask at each replay.
KERNEL(dropout, Map x, Map y, int add, float p, int per_sample, unsigned key, const unsigned *seed) {
    await_inputs();
    const Position at = x.own();
    if (at.y >= x.height) return;
    const unsigned kept = (1.0f - p) * (1 << 24);
    const unsigned element = per_sample ? 0 : (at.y * x.width + at.x) * x.channels + at.channel;
    Quad values = x[at];
    EACH(i, 4) {
        const unsigned sample = scramble((4 * at.quad + i) * 0x9e3779b9u + (*seed ^ key));
        values[i] = scramble(sample + element) >> 8 < kept ? values[i] * (1.0f / (1.0f - p)) : 0.0f;
    }
    y.put(at, values, add);
}

struct Lrn {
    int size;
    float alpha, beta, k;

    // s = k + α·mean(x²) over a channel's neighbours, kept above zero.
    INLINE Quad base(Map x, Position at) const {
        Quad squares = {};
        const int end = min(x.channels, at.channel + div_ceil(size, 2));
        for (int other = max(at.channel - size / 2, 0); other < end; other++) {
            const Quad values = x[{at.y, at.x, other, at.quad}];
            EACH(i, 4) squares[i] = fmaf(values[i], values[i], squares[i]);
        }
        EACH(i, 4) {
            const float sum = fmaf(squares[i], alpha / size, k);
            squares[i] = sum < FLT_MIN ? FLT_MIN : sum;
        }
        return squares;
    }

    INLINE float damping(float base) const { return expf(-beta * logf(base)); }
};

KERNEL(lrn, Map x, Map y, Lrn norm) {
    await_inputs();
    const Position at = x.own();
    if (at.y >= x.height) return;
    const Quad base = norm.base(x, at);
    Quad values = x[at];
    EACH(i, 4) values[i] *= norm.damping(base[i]);
    y[at] = values;
}

// With y = x·s^−β: dx = dy·s^−β − (2αβ / n)·x·Σ dy·y / s, over the channels whose window holds this one.
KERNEL(lrn_backward, Map x, Map dy, Map dx, int add, Lrn norm) {
    await_inputs();
    const Position at = x.own();
    if (at.y >= x.height) return;
    const Quad own = x[at];
    const float factor = -2.0f * norm.alpha * norm.beta / norm.size;
    const int end = min(x.channels, at.channel + norm.size / 2 + 1);
    Quad total = {};
    for (int other = max(at.channel - (norm.size - 1) / 2, 0); other < end; other++) {
        const Position there = {at.y, at.x, other, at.quad};
        const Quad base = norm.base(x, there), values = x[there], gradient = dy[there];
        EACH(i, 4) {
            const float damped = gradient[i] * norm.damping(base[i]);
            total[i] += (other == at.channel ? damped : 0.0f) + damped * values[i] / base[i] * own[i] * factor;
        }
    }
    dx.put(at, total, add);
}
