// The activations and their slopes, with PyTorch's choices at the corners.

enum Activation : int { IDENTITY, RELU, RELU6, TANH, SIGMOID, SILU, HARDSWISH, HARDSIGMOID };

// Keeps a NaN, which fminf and fmaxf would not.
INLINE float clamped(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
INLINE float between(float x, float low, float high, float value) { return x > low && x < high ? value : 0.0f; }
INLINE float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
INLINE float hardsigmoid(float x) { return clamped(fmaf(x, 1.0f / 6.0f, 0.5f), 0.0f, 1.0f); }

template <class Function> INLINE Quad each_of(Quad values, Function function) {
    EACH(i, 4) values[i] = function(values[i]);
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
    Activation kind;

    INLINE Quad of(Quad x) const {
        switch (kind) {
        case TANH: return each_of(x, [](float x) { return tanhf(x); });
        case SIGMOID: return each_of(x, [](float x) { return sigmoid(x); });
        case SILU: return each_of(x, [](float x) { return x * sigmoid(x); });
        case HARDSWISH: return each_of(x, [](float x) { return x * hardsigmoid(x); });
        default: return each_of(x, [](float x) { return hardsigmoid(x); });
        }
    }

    // From the input or, except for SiLU and hard-swish, from the output.
    INLINE Quad slope(Quad known, bool is_output) const {
        if (kind == SILU) return each_of(known, [](float x) { return sigmoid(x) * fmaf(x, 1.0f - sigmoid(x), 1.0f); });
        if (kind == HARDSWISH) {
            return each_of(known, [](float x) { return x <= -3.0f ? 0.0f : x < 3.0f ? fmaf(x, 1 / 3.0f, 0.5f) : 1.0f; });
        }
        const Quad y = is_output ? known : of(known);
        if (kind == TANH) return each_of(y, [](float y) { return 1.0f - y * y; });
        if (kind == SIGMOID) return each_of(y, [](float y) { return y * (1.0f - y); });
        return each_of(y, [](float y) { return between(y, 0.0f, 1.0f, 1.0f / 6.0f); });
    }
};

// Calls `work` with a Clamp or a Curve.
template <class Work> INLINE void with_activation(Activation kind, Work work) {
    if (kind > RELU6) return work(Curve{kind});
    work(Clamp{kind == IDENTITY ? -INFINITY : 0.0f, kind == RELU6 ? 6.0f : INFINITY});
}
