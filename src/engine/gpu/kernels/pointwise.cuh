// Bias or batch norm, the shortcut and the activation in one pass, and the statistics that they need.
//
// The grid is channels by slices of the rows. With one slice, a block sums its channel and then applies the result, in
// one launch. With more, a first launch leaves each slice's sums, and every block of a second adds them up for itself.

enum Stage : int { WHOLE, START, FINISH };
enum Activation : int { IDENTITY, RELU, RELU6, TANH, SIGMOID, SILU, HARDSWISH, HARDSIGMOID };

// Keeps a NaN, which fminf and fmaxf would not.
INLINE float clamped(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
INLINE float between(float x, float low, float high, float value) { return x > low && x < high ? value : 0.0f; }
INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
INLINE float hardsigmoid(float x) { return clamped(fmaf(x, 1.0f / 6.0f, 0.5f), 0.0f, 1.0f); }

INLINE float activated(Activation activation, float x) {
    switch (activation) {
    case RELU: return x < 0.0f ? 0.0f : x;
    case RELU6: return clamped(x, 0.0f, 6.0f);
    case TANH: return tanhf(x);
    case SIGMOID: return sigmoid(x);
    case SILU: return x * sigmoid(x);
    case HARDSWISH: return x * hardsigmoid(x);
    case HARDSIGMOID: return hardsigmoid(x);
    default: return x;
    }
}

// `gradient` times the slope where the activation gave `y`. Not for SiLU or hard-swish.
INLINE float through_output(Activation activation, float y, float gradient) {
    switch (activation) {
    case RELU: return y > 0.0f ? gradient : 0.0f;
    case RELU6: return between(y, 0.0f, 6.0f, gradient);
    case TANH: return gradient * (1.0f - y * y);
    case SIGMOID: return gradient * y * (1.0f - y);
    case HARDSIGMOID: return between(y, 0.0f, 1.0f, gradient * (1.0f / 6.0f));
    default: return gradient;
    }
}

// `gradient` times the slope where the activation was given `x`.
INLINE float through_input(Activation activation, float x, float gradient) {
    switch (activation) {
    case SILU: return gradient * sigmoid(x) * fmaf(x, 1.0f - sigmoid(x), 1.0f);
    case HARDSWISH: return x > -3.0f ? (x < 3.0f ? gradient * fmaf(x, 1.0f / 3.0f, 0.5f) : gradient) : 0.0f;
    default: return through_output(activation, activated(activation, x), gradient);
    }
}

template <class Visit> INLINE void each_own_row(Map map, Visit visit) {
    const int rows = map.rows(), step = gridDim.y * BLOCK_VECTORS;
    for (int row = blockIdx.y * BLOCK_VECTORS + block_vector(); row < rows; row += step) visit(row);
}

// The one thread that writes a channel's own results.
INLINE bool leads_channel() { return blockIdx.y == 0 && threadIdx.x == 0; }

// Turns this thread's sums into the channel's, and tells whether they are complete. There are at most 256 slices.
INLINE bool complete(Sums &sums, Stage stage, Sums *slices) {
    slices += blockIdx.x * gridDim.y;
    if (stage == FINISH && threadIdx.x < gridDim.y) sums = slices[threadIdx.x];
    sums = block_sum(sums);
    if (stage == START && threadIdx.x == 0) slices[blockIdx.y] = sums;
    return stage != START;
}

INLINE double count_of(Map map) { return double(map.batch) * map.pixels(); }

// The channel's mean and biased variance, once they are complete.
INLINE bool take_moments(Map x, Stage stage, Sums *slices, double &mean, double &variance) {
    // Measuring from one of the channel's own values keeps the subtraction below from cancelling.
    const float origin = x.data[size_t(x.row(0, x.height / 2, x.width / 2) * x.channels + blockIdx.x) * QUADS][0];
    float sum = 0.0f, squares = 0.0f;
    if (stage != FINISH) {
        each_own_row(x, [&](int row) {
            Quad offsets = x.at(row, blockIdx.x);
            EACH(i, 4) offsets[i] -= origin;
            offsets = x.live(row, offsets);
            EACH(i, 4) sum += offsets[i];
            add_dot(squares, offsets, offsets);
        });
    }
    Sums sums = {sum, squares};
    if (!complete(sums, stage, slices)) return false;
    const double offset = sums.first / count_of(x), spread = sums.second / count_of(x) - offset * offset;
    mean = origin + offset, variance = spread < 0.0 ? 0.0 : spread;
    return true;
}

KERNEL(probe, Map x, float *moments, Stage stage, Sums *slices) {
    double mean, variance;
    if (take_moments(x, stage, slices, mean, variance) && leads_channel()) {
        moments[blockIdx.x] = mean, moments[x.channels + blockIdx.x] = variance;
    }
}

// A channel's scale and shift. Both passes take them from here, so that they agree on which side of zero a value is.
struct Affine {
    float scale, shift;

    INLINE Affine(const float *gamma, const float *beta, float mean, float inverse) {
        scale = gamma ? gamma[blockIdx.x] * inverse : 1.0f;
        shift = beta ? fmaf(-mean, scale, beta[blockIdx.x]) : 0.0f;
    }

    INLINE float of(float x) const { return fmaf(x, scale, shift); }
};

// A bias has only `beta`. A batch norm uses the batch's statistics if there is somewhere to save them.
KERNEL(pointwise, Map x, Map addend, Map y, Activation activation, const float *gamma, const float *beta,
       float *running, float *saved, float eps, float momentum, Stage stage, Sums *slices) {
    const int channel = blockIdx.x, second = x.channels + channel;
    float mean = 0.0f, inverse = 1.0f;
    if (saved) {
        double batch_mean, variance;
        if (!take_moments(x, stage, slices, batch_mean, variance)) return;
        mean = batch_mean, inverse = 1.0f / sqrtf(float(variance) + eps);
        if (leads_channel()) {
            const float unbiased = variance * count_of(x) / fmax(count_of(x) - 1.0, 1.0);
            saved[channel] = mean, saved[second] = inverse;
            running[channel] += momentum * (mean - running[channel]);
            running[second] += momentum * (unbiased - running[second]);
        }
    } else if (running) {
        mean = running[channel], inverse = 1.0f / sqrtf(running[second] + eps);
    }
    const Affine affine(gamma, beta, mean, inverse);
    each_own_row(x, [&](int row) {
        Quad values = x.at(row, channel);
        const Quad other = addend.data ? addend.at(row, channel) : Quad{};
        EACH(i, 4) values[i] = activated(activation, affine.of(values[i]) + other[i]);
        y.at(row, channel) = y.live(row, values);
    });
}

// The slope comes from `y` if that is given. `x` and `dx` are given only where they are needed.
KERNEL(pointwise_backward, Map x, Map y, Map dy, Map dx, int add, Activation activation, const float *gamma,
       const float *beta, const float *saved, float *dgamma, float *dbeta, Stage stage, Sums *slices) {
    const int channel = blockIdx.x;
    const float mean = saved ? saved[channel] : 0.0f, inverse = saved ? saved[dy.channels + channel] : 1.0f;
    const Affine affine(gamma, beta, mean, inverse);
    float sum = 0.0f, centred = 0.0f;
    if (stage != FINISH) {
        each_own_row(dy, [&](int row) {
            const Quad input = x.data ? x.at(row, channel) : Quad{}, output = y.data ? y.at(row, channel) : Quad{};
            Quad gradient = dy.at(row, channel);
            if (activation != IDENTITY) {
                EACH(i, 4) {
                    gradient[i] = y.data ? through_output(activation, output[i], gradient[i])
                                         : through_input(activation, affine.of(input[i]), gradient[i]);
                }
                dy.at(row, channel) = gradient;
            }
            EACH(i, 4) sum += gradient[i], centred = fmaf(gradient[i], input[i] - mean, centred);
        });
    }
    Sums sums = {sum, centred};
    if (!beta || !complete(sums, stage, slices)) return;
    if (leads_channel()) {
        dbeta[channel] = sums.first;
        if (gamma) dgamma[channel] = sums.second * inverse;
    }
    if (!dx.data) return;

    // dx = scale·g + slope·(x − mean) + shift, which takes the batch's mean and spread out of g.
    const double share = -affine.scale / count_of(dy);
    const float slope = share * inverse * inverse * sums.second, shift = share * sums.first;
    each_own_row(dy, [&](int row) {
        const Quad input = x.at(row, channel);
        Quad gradient = dy.at(row, channel);
        EACH(i, 4) gradient[i] = fmaf(gradient[i], affine.scale, fmaf(input[i] - mean, slope, shift));
        dx.put(row, channel, dx.live(row, gradient), add);
    });
}
