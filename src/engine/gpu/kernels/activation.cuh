// The activations and their slopes, with PyTorch's choices at the corners.

enum Function : int {
    IDENTITY, CLAMP, TANH, SIGMOID, SILU, HARDSWISH, HARDSIGMOID, GELU, GELU_TANH, MISH, SOFTPLUS, LEAKY_RELU, ELU,
    RESCALE, POWER
};

// With the function's settings, in their order.
struct Activation {
    Function function;
    float first, second;
};

constexpr float GELU_SCALE = 0.79788456f, GELU_CUBIC = 0.044715f;

// Keeps a NaN, which fminf and fmaxf would not.
INLINE float clamped(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
INLINE float between(float x, float low, float high, float value) { return x > low && x < high ? value : 0.0f; }
INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
INLINE float hardsigmoid(float x) { return clamped(fmaf(x, 1.0f / 6.0f, 0.5f), 0.0f, 1.0f); }
INLINE float softplus(float x) { return clamped(x, 0.0f, INFINITY) + logf(1.0f + expf(-fabsf(x))); }
INLINE float normal_share(float x) { return 0.5f + 0.5f * erff(0.70710678f * x); }
INLINE float gelu_gate(float x) { return sigmoid(2.0f * GELU_SCALE * fmaf(GELU_CUBIC * x * x, x, x)); }

INLINE float power(float x, float exponent) {
    if (exponent == 2.0f) return x * x;
    if (exponent == -1.0f) return 1.0f / x;
    if (exponent == 0.0f) return 1.0f;
    const float size = expf(exponent * logf(fabsf(x)));
    if (!(x < 0.0f)) return size;
    return exponent != floorf(exponent) ? NAN : 0.5f * exponent == floorf(0.5f * exponent) ? size : -size;
}

template <class Each> INLINE Quad each_of(Quad values, Each each) {
    EACH(i, 4) values[i] = each(values[i]);
    return values;
}

// The identity, ReLU and ReLU6, which most layers have, and which need no branch.
struct Clamp {
    float low, high;

    INLINE Quad of(Quad x) const { return each_of(x, [&](float x) { return clamped(x, low, high); }); }

    INLINE Quad slope(Quad known, bool) const {
        return each_of(known, [&](float value) { return between(value, low, high, 1.0f); });
    }
};

struct Curve {
    Activation activation;

    INLINE float of(float x) const {
        switch (activation.function) {
        case TANH: return tanhf(x);
        case SIGMOID: return sigmoid(x);
        case SILU: return x * sigmoid(x);
        case HARDSWISH: return x * hardsigmoid(x);
        case HARDSIGMOID: return hardsigmoid(x);
        case GELU: return x * normal_share(x);
        case GELU_TANH: return x * gelu_gate(x);
        case MISH: return x * tanhf(softplus(x));
        case SOFTPLUS: return softplus(x);
        case LEAKY_RELU: return x > 0.0f ? x : activation.first * x;
        case ELU: return x > 0.0f ? x : activation.first * (expf(x) - 1.0f);
        case RESCALE: return fmaf(x, activation.first, activation.second);
        default: return power(x, activation.first);
        }
    }

    // `x` is the input, or the output where the plan says that it tells as much.
    INLINE float slope(float x, bool is_output) const {
        switch (activation.function) {
        case SILU: return sigmoid(x) * fmaf(x, 1.0f - sigmoid(x), 1.0f);
        case HARDSWISH: return x <= -3.0f ? 0.0f : x < 3.0f ? fmaf(x, 1 / 3.0f, 0.5f) : 1.0f;
        case GELU: return fmaf(0.5f * GELU_SCALE * x, expf(-0.5f * x * x), normal_share(x));
        case GELU_TANH: {
            const float inner_slope = 2.0f * GELU_SCALE * fmaf(3.0f * GELU_CUBIC * x, x, 1.0f);
            return gelu_gate(x) * fmaf(x * inner_slope, 1.0f - gelu_gate(x), 1.0f);
        }
        case MISH: {
            const float gate = tanhf(softplus(x));
            return fmaf(x * sigmoid(x), 1.0f - gate * gate, gate);
        }
        case SOFTPLUS: return sigmoid(x);
        case LEAKY_RELU: return x > 0.0f ? 1.0f : activation.first;
        case ELU: return x > 0.0f ? 1.0f : activation.first * expf(x);
        case RESCALE: return activation.first;
        // A root has no slope at zero, and PyTorch's norms take none there.
        case POWER: return x == 0.0f ? 0.0f : activation.first * power(x, activation.first) / x;
        case TANH: {
            const float y = is_output ? x : tanhf(x);
            return 1.0f - y * y;
        }
        case SIGMOID: {
            const float y = is_output ? x : sigmoid(x);
            return y * (1.0f - y);
        }
        default: return between(is_output ? x : hardsigmoid(x), 0.0f, 1.0f, 1.0f / 6.0f);
        }
    }

    // The four take turns in one place, since a copy of every curve for each would not fit the instruction cache.
    template <class Each> static INLINE Quad in_turn(Quad values, Each each) {
        ROLLED for (int turn = 0; turn < 4; turn++) values = {{values[1], values[2], values[3], each(values[0])}};
        return values;
    }

    INLINE Quad of(Quad x) const { return in_turn(x, [&](float x) { return of(x); }); }

    INLINE Quad slope(Quad known, bool is_output) const {
        return in_turn(known, [&](float x) { return slope(x, is_output); });
    }
};

// Calls `work` with a Clamp or a Curve.
template <class Work> INLINE void with_activation(Activation activation, Work work) {
    if (activation.function > CLAMP) return work(Curve{activation});
    const bool is_bounded = activation.function == CLAMP;
    work(Clamp{is_bounded ? activation.first : -INFINITY, is_bounded ? activation.second : INFINITY});
}
