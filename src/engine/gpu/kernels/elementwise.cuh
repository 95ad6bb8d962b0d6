// The small layers: copies, gates, dropout and local response norm.

// Offsets in vectors, within a block of samples.
struct Pair {
    int from, to;
};

KERNEL(copy, Map from, Map to, int add, const Pair *pixels, int pixel_count, const Pair *channels, int channel_count) {
    const int vector = blockIdx.x * BLOCK_VECTORS + block_vector(), block = vector / channel_count / pixel_count;
    if (block >= div_ceil(to.batch, LANES)) return;
    const Pair pixel = pixels[vector / channel_count % pixel_count], channel = channels[vector % channel_count];
    const Quad values = from.at(block * from.pixels(), pixel.from + channel.from);
    to.put(block * to.pixels(), pixel.to + channel.to, values, add);
}

KERNEL(clear, Map map) {
    const Position at = map.own();
    if (at.row < map.rows()) map.at(at.row, at.channel) = Quad{};
}

KERNEL(scale, Map x, Map gate, Map y, int add) {
    const Position at = x.own();
    if (at.row >= x.rows()) return;
    const Quad gates = gate.at(gate.pixels() == 1 ? at.block : at.row, at.channel);
    Quad values = x.at(at.row, at.channel);
    EACH(i, 4) values[i] *= gates[i];
    y.put(at.row, at.channel, values, add);
}

// The same hash as on the CPU, so that a seed gives the same masks on every device.
INLINE unsigned scramble(unsigned bits) {
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    return bits ^ bits >> 16;
}

// The seed is read from memory, so that a recorded launch draws a new mask at each replay.
KERNEL(dropout, Map x, Map y, int add, float p, int per_sample, unsigned key, const unsigned *seed) {
    const Position at = x.own();
    if (at.row >= x.rows()) return;
    const unsigned kept = (1.0f - p) * (1 << 24);
    const unsigned element = per_sample ? 0 : x.row(0, at.y, at.x) * x.channels + at.channel;
    Quad values = x.at(at.row, at.channel);
    EACH(i, 4) {
        const unsigned sample = scramble((x.first_sample(at.block) + i) * 0x9e3779b9u + (*seed ^ key));
        values[i] = scramble(sample + element) >> 8 < kept ? values[i] * (1.0f / (1.0f - p)) : 0.0f;
    }
    y.put(at.row, at.channel, values, add);
}

struct Lrn {
    int size;
    float alpha, beta, k;

    // s = k + α·mean(x²) over a channel's neighbours, kept above zero.
    INLINE Quad base(Map x, int row, int channel) const {
        Quad squares = {};
        for (int other = max(channel - size / 2, 0); other < min(x.channels, channel + div_ceil(size, 2)); other++) {
            const Quad values = x.at(row, other);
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
    const Position at = x.own();
    if (at.row >= x.rows()) return;
    const Quad base = norm.base(x, at.row, at.channel);
    Quad values = x.at(at.row, at.channel);
    EACH(i, 4) values[i] *= norm.damping(base[i]);
    y.at(at.row, at.channel) = values;
}

// With y = x·s^−β: dx = dy·s^−β − (2αβ / n)·x·Σ dy·y / s, over the channels whose window holds this one.
KERNEL(lrn_backward, Map x, Map dy, Map dx, int add, Lrn norm) {
    const Position at = x.own();
    if (at.row >= x.rows()) return;
    const Quad own = x.at(at.row, at.channel);
    const float factor = -2.0f * norm.alpha * norm.beta / norm.size;
    const int end = min(x.channels, at.channel + norm.size / 2 + 1);
    Quad total = {};
    for (int other = max(at.channel - (norm.size - 1) / 2, 0); other < end; other++) {
        const Quad base = norm.base(x, at.row, other), values = x.at(at.row, other), gradient = dy.at(at.row, other);
        EACH(i, 4) {
            const float damped = gradient[i] * norm.damping(base[i]);
            total[i] += (other == at.channel ? damped : 0.0f) + damped * values[i] / base[i] * own[i] * factor;
        }
    }
    dx.put(at.row, at.channel, total, add);
}
