// Parameters that each pass works out from the stored ones. Given their gradients, the kernels pass those back instead.

// One block.
KERNEL(repeat_parameter, const float *stored, float *used, float *stored_gradient, float *used_gradient, int count) {
    await_inputs();
    float sum[1] = {};
    for (int index = threadIdx.x; index < count; index += THREADS) {
        if (!used_gradient) used[index] = *stored;
        else sum[0] += used_gradient[index], used_gradient[index] = 0.0f;
    }
    block_sum(sum);
    if (used_gradient && threadIdx.x == 0) *stored_gradient = sum[0];
}

// A block takes one filter.
KERNEL(standardise_filters, const float *stored, float *used, float *stored_gradient, float *used_gradient, int terms,
       float eps, float gain) {
    await_inputs();
    const auto each_weight = [&](auto visit) {
        const unsigned first = blockIdx.x / PANEL * terms * PANEL + blockIdx.x % PANEL;
        for (int term = threadIdx.x; term < terms; term += THREADS) visit(first + term * PANEL);
    };
    float total[1] = {};
    each_weight([&](unsigned at) { total[0] += stored[at]; });
    block_sum(total);
    const float mean = total[0] / terms;

    // Of the squares, of the gradient, and of the gradient along the filter.
    float sums[3] = {};
    each_weight([&](unsigned at) {
        const float centred = stored[at] - mean, gradient = used_gradient ? used_gradient[at] : 0.0f;
        sums[0] += centred * centred, sums[1] += gradient, sums[2] += gradient * centred;
    });
    block_sum(sums);
    // The zeros that fill the last panel must stay zeros, whatever `eps` is.
    const float inverse = 1.0f / sqrtf(fmaxf(sums[0] / terms + eps, FLT_MIN));
    each_weight([&](unsigned at) {
        const float standardised = (stored[at] - mean) * inverse;
        if (!used_gradient) {
            used[at] = gain * standardised;
            return;
        }
        const float shared = (sums[1] + standardised * (inverse * sums[2])) / terms;
        stored_gradient[at] = gain * inverse * (used_gradient[at] - shared);
        used_gradient[at] = 0.0f;
    });
}
