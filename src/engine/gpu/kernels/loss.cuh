// The cross-entropy and its gradient. A block takes four samples.

// `report` gets each sample's loss, and then each sample's logits.
// `smoothing` is the share of each label's weight that is spread over all classes.
KERNEL(cross_entropy, Map logits, Map gradient, const int *labels, float smoothing, float *report) {
    await_inputs();
    const int classes = logits.channels * logits.pixels(), quad = blockIdx.x;
    // Classes are numbered as a flattened map is: by channel, and then by pixel.
    const auto position = [&](unsigned label) {
        const int pixel = take(label, logits.pixels());
        return Position{0, pixel, int(label), quad};
    };

    float largest[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    for (int label = threadIdx.x; label < classes; label += THREADS) {
        const Quad values = logits[position(label)];
        EACH(i, 4) largest[i] = fmaxf(largest[i], values[i]);
    }
    block_reduce(largest, [](float first, float second) { return fmaxf(first, second); });
    // Of each sample's odds, and then of how far its logits lie below the largest.
    float sums[8] = {};
    for (int label = threadIdx.x; label < classes; label += THREADS) {
        const Quad values = logits[position(label)];
        EACH(i, 4) sums[i] += expf(values[i] - largest[i]), sums[4 + i] += largest[i] - values[i];
    }
    block_sum(sums);

    for (int label = threadIdx.x; label < classes; label += THREADS) {
        const Quad values = logits[position(label)];
        Quad slopes = {};
        EACH(i, 4) {
            const int sample = 4 * quad + i;
            if (sample >= logits.batch) continue;
            const bool is_right = labels[sample] == label;
            const float target = smoothing / classes + (is_right ? 1.0f - smoothing : 0.0f);
            slopes[i] = (expf(values[i] - largest[i]) / sums[i] - target) / logits.batch;
            report[logits.batch + sample * classes + label] = values[i];
            const float gap = (1.0f - smoothing) * (largest[i] - values[i]) + smoothing * sums[4 + i] / classes;
            if (is_right) report[sample] = logf(sums[i]) + gap;
        }
        gradient[position(label)] = slopes;
    }
}
