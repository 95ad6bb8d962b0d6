// The cross-entropy and its gradient. A block takes four samples.

// `report` gets each sample's loss, and then each sample's logits.
KERNEL(cross_entropy, Map logits, Map gradient, const int *labels, float *report) {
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
    float sums[4] = {};
    for (int label = threadIdx.x; label < classes; label += THREADS) {
        const Quad values = logits[position(label)];
        EACH(i, 4) sums[i] += expf(values[i] - largest[i]);
    }
    block_sum(sums);

    for (int label = threadIdx.x; label < classes; label += THREADS) {
        const Quad values = logits[position(label)];
        Quad slopes = {};
        EACH(i, 4) {
            const int sample = 4 * quad + i;
            if (sample >= logits.batch) continue;
            const bool is_right = labels[sample] == label;
            slopes[i] = (expf(values[i] - largest[i]) / sums[i] - (is_right ? 1.0f : 0.0f)) / logits.batch;
            report[logits.batch + sample * classes + label] = values[i];
            if (is_right) report[sample] = logf(sums[i]) - (values[i] - largest[i]);
        }
        gradient[position(label)] = slopes;
    }
}
