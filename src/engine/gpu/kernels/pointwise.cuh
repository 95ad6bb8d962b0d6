// Bias or batch norm, the shortcut and the activation in one pass, and the statistics that they need.
//
// The grid is channels by slices of the columns. With one slice, a block sums its channel and then applies the result, in
// one launch. With more, a first launch leaves each slice's sums, and every block of a second adds them up for itself.

enum Stage : int { WHOLE, START, FINISH };

// The quads that a thread has in flight at once.
constexpr int AHEAD = 4;

// A pass that sums goes from the last column to the first, and one that applies comes back, so that each starts on
// what the cache still holds.
enum class Order { Summing, Applying };

// Calls `load` with each offset of this thread's share of the block's channel, and then `use` with the offset, its
// quad within the batch, and what was loaded.
template <Order ORDER, class Load, class Use> INLINE void each_own_quad(Map map, Load load, Use use) {
    const int step = gridDim.y * THREADS, rounds = div_ceil(map.columns(), AHEAD * step);
    ROLLED for (int nth = 0; nth < rounds; nth++) {
        const int round = ORDER == Order::Summing ? rounds - 1 - nth : nth;
        const int first = round * AHEAD * step + blockIdx.y * THREADS + threadIdx.x;
        unsigned offsets[AHEAD];
        int quads[AHEAD];
        decltype(load(0u)) loaded[AHEAD];
        EACH(n, AHEAD) {
            unsigned pixel = first + n * step;
            quads[n] = take(pixel, map.quads());
            offsets[n] = (pixel * map.channels + blockIdx.x) * map.quads() + quads[n];
            if (first + n * step < map.columns()) loaded[n] = load(offsets[n]);
        }
        EACH(n, AHEAD) if (first + n * step < map.columns()) use(offsets[n], quads[n], loaded[n]);
    }
}

INLINE Quad quad_if_given(Map map, unsigned offset) { return map.data ? map.data[offset] : Quad{}; }

struct Loaded {
    Quad x, other, gradient;
};

// The one thread that writes a channel's own results.
INLINE bool leads_channel() { return blockIdx.y == 0 && threadIdx.x == 0; }

// Turns this thread's two sums into the channel's, and tells whether they are complete. There are at most 256 slices.
// The sums are added up as a tree, which keeps single precision enough.
INLINE bool complete(float (&sums)[2], Stage stage, float *slices) {
    slices += 2 * blockIdx.x * gridDim.y;
    if (stage == FINISH && threadIdx.x < gridDim.y) EACH(nth, 2) sums[nth] = slices[2 * threadIdx.x + nth];
    block_sum(sums);
    if (stage == START && threadIdx.x == 0) EACH(nth, 2) slices[2 * blockIdx.y + nth] = sums[nth];
    return stage != START;
}

INLINE float count_of(Map map) { return float(map.batch) * map.pixels(); }

// The channel's mean and biased variance, once they are complete.
INLINE bool take_moments(Map x, Stage stage, float *slices, float &mean, float &variance) {
    // Measuring from one of the channel's own values keeps the subtraction below from cancelling.
    const float origin = x[{x.height / 2, x.width / 2, int(blockIdx.x), 0}][0];
    float sums[2] = {};
    if (stage != FINISH) {
        const auto load = [&](unsigned offset) { return x.data[offset]; };
        each_own_quad<Order::Summing>(x, load, [&](unsigned, int quad, Quad values) {
            EACH(i, 4) values[i] -= origin;
            values = x.live(quad, values);
            EACH(i, 4) sums[0] += values[i];
            add_dot(sums[1], values, values);
        });
    }
    if (!complete(sums, stage, slices)) return false;
    const float offset = sums[0] / count_of(x);
    const float spread = fmaf(-offset, offset, sums[1] / count_of(x));
    mean = origin + offset;
    variance = spread < 0.0f ? 0.0f : spread;
    return true;
}

KERNEL_FOR(4, probe, Map x, float *moments, Stage stage, float *slices) {
    await_inputs();
    float mean, variance;
    if (take_moments(x, stage, slices, mean, variance) && leads_channel()) {
        moments[blockIdx.x] = mean;
        moments[x.channels + blockIdx.x] = variance;
    }
}

// A channel's scale and shift. Both passes take them from here, so that they agree on which side of zero a value is.
struct Affine {
    float scale, shift;

    INLINE Affine(float gamma, float beta, float mean, float inverse) {
        scale = gamma * inverse;
        shift = fmaf(-mean, scale, beta);
    }

    INLINE Quad of(Quad x) const { return each_of(x, [&](float x) { return fmaf(x, scale, shift); }); }
};

INLINE float of_channel(const float *values, float otherwise) { return values ? values[blockIdx.x] : otherwise; }

// A bias has only `betas`. A batch norm leaves the statistics that it used in `saved`, if that is given.
KERNEL_FOR(3, pointwise, Map x, Map addend, Map y, Activation activation, const float *gammas, const float *betas,
           float *running, float *saved, int uses_batch, float eps, float momentum, Stage stage, float *slices) {
    await_inputs();
    const int channel = blockIdx.x, second = x.channels + channel;
    const float gamma = of_channel(gammas, 1.0f), beta = of_channel(betas, 0.0f);
    const float running_mean = of_channel(running, 0.0f), running_variance = running ? running[second] : 1.0f;
    float mean = running_mean, variance = running_variance;
    if (uses_batch && !take_moments(x, stage, slices, mean, variance)) return;
    const float inverse = 1.0f / sqrtf(variance + eps);
    if (saved && leads_channel()) {
        saved[channel] = mean;
        saved[second] = inverse;
    }
    if (uses_batch && leads_channel()) {
        const float unbiased = variance * (count_of(x) / fmaxf(count_of(x) - 1.0f, 1.0f));
        running[channel] = running_mean + momentum * (mean - running_mean);
        running[second] = running_variance + momentum * (unbiased - running_variance);
    }
    const Affine affine(gamma, beta, mean, inverse);
    const auto load = [&](unsigned offset) { return Loaded{x.data[offset], quad_if_given(addend, offset)}; };
    with_activation(activation, [&](auto function) {
        each_own_quad<Order::Applying>(x, load, [&](unsigned offset, int quad, Loaded loaded) {
            Quad values = affine.of(loaded.x);
            add_scaled(values, loaded.other, 1.0f);
            y.data[offset] = y.live(quad, function.of(values));
        });
    });
}

// The slope comes from `y` if that is given. `x` and `dx` are given only where they are needed.
KERNEL_FOR(3, pointwise_backward, Map x, Map y, Map dy, Map dx, int add, Activation activation, const float *gammas,
           const float *betas, const float *saved, int uses_batch, float *dgamma, float *dbeta, Stage stage,
           float *slices) {
    await_inputs();
    const int channel = blockIdx.x;
    const float mean = of_channel(saved, 0.0f), inverse = saved ? saved[dy.channels + channel] : 1.0f;
    const Affine affine(of_channel(gammas, 1.0f), of_channel(betas, 0.0f), mean, inverse);
    const auto through = [&](auto function, Loaded loaded) {
        const Quad slopes = function.slope(y.data ? loaded.other : affine.of(loaded.x), y.data != nullptr);
        EACH(i, 4) loaded.gradient[i] = slopes[i] == 0.0f ? 0.0f : loaded.gradient[i] * slopes[i];
        return loaded.gradient;
    };
    // A scale with no shortcut is the only reader of `dy`, and works the slope out again rather than store it.
    const bool stores_slope = activation.function != IDENTITY && (y.data || !gammas);

    float sums[2] = {};
    if (stage != FINISH) {
        const auto load = [&](unsigned offset) {
            return Loaded{quad_if_given(x, offset), quad_if_given(y, offset), dy.data[offset]};
        };
        with_activation(activation, [&](auto function) {
            each_own_quad<Order::Summing>(dy, load, [&](unsigned offset, int, Loaded loaded) {
                const Quad gradient = through(function, loaded);
                if (stores_slope) dy.data[offset] = gradient;
                EACH(i, 4) sums[0] += gradient[i], sums[1] = fmaf(gradient[i], loaded.x[i] - mean, sums[1]);
            });
        });
    }
    if ((!betas && !gammas) || !complete(sums, stage, slices)) return;
    if (leads_channel()) {
        if (betas) dbeta[channel] = sums[0];
        if (gammas) dgamma[channel] = sums[1] * inverse;
    }
    if (!dx.data) return;

    // dx = scale·g + slope·(x − mean) + shift, which takes the batch's mean and spread out of g.
    const float share = uses_batch ? -affine.scale / count_of(dy) : 0.0f;
    const float slope = share * inverse * (inverse * sums[1]), shift = share * sums[0];
    const auto load = [&](unsigned offset) {
        return Loaded{x.data[offset], add ? dx.data[offset] : Quad{}, dy.data[offset]};
    };
    with_activation(stores_slope ? Activation{} : activation, [&](auto function) {
        each_own_quad<Order::Applying>(dy, load, [&](unsigned offset, int quad, Loaded loaded) {
            Quad gradient = stores_slope ? loaded.gradient : through(function, loaded);
            EACH(i, 4) gradient[i] = fmaf(gradient[i], affine.scale, fmaf(loaded.x[i] - mean, slope, shift));
            add_scaled(loaded.other, dx.live(quad, gradient), 1.0f);
            dx.data[offset] = loaded.other;
        });
    });
}
