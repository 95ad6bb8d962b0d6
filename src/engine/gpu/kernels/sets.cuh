// Work on sets of a sample's channels: sums, maxima, a softmax, and the standardising of group and layer norm.
//
// One quad of one set is shared among `parts` threads of a block: a few for a small set, and all for a large group.

enum SetKind : int { SET_SUM, SET_REPEAT, SET_MAX, SET_SOFTMAX, SET_STANDARDISE };

struct Sets {
    int size, spacing, spans_pixels, parts;
};

// This thread's share of its set.
struct Share {
    Sets sets;
    Map whole;
    int part, members;
    // The set's offset in a map that has a value for each set, and where its first member is.
    unsigned own;
    Position first;

    INLINE Share(Sets sets, Map whole) : sets(sets), whole(whole) {
        const int together = THREADS / sets.parts;
        part = threadIdx.x / together;
        own = blockIdx.x * together + threadIdx.x % together;
        unsigned pixel = own;
        const int quad = take(pixel, whole.quads());
        const int set = take(pixel, whole.channels / sets.size);
        first = {0, int(pixel), set / sets.spacing * sets.spacing * sets.size + set % sets.spacing, quad};
        const bool exists = int(pixel) < (sets.spans_pixels ? 1 : whole.pixels());
        members = exists ? sets.size * (sets.spans_pixels ? whole.pixels() : 1) : 0;
    }

    INLINE bool leads() const { return part == 0 && members > 0; }
    INLINE Quad own_of(Map each) const { return members > 0 ? each.data[own] : Quad{}; }

    template <class Visit> INLINE void each(Visit visit) const {
        ROLLED for (int member = part; member < members; member += sets.parts) {
            const int channel = first.channel + member % sets.size * sets.spacing;
            visit(whole.offset({0, first.x + member / sets.size, channel, first.quad}));
        }
    }

    // Every thread of the block must call this, and each gets its own set's result.
    template <class Term, class Combine> INLINE Quad fold(Quad *shared, float start, Term term, Combine combine) const {
        Quad total = {{start, start, start, start}};
        each([&](unsigned at) {
            const Quad values = term(at);
            EACH(i, 4) total[i] = combine(total[i], values[i]);
        });
        const int together = THREADS / sets.parts;
        shared[threadIdx.x] = total;
        ROLLED for (int half = sets.parts / 2; half > 0; half /= 2) {
            __syncthreads();
            if (part >= half) continue;
            const Quad other = shared[threadIdx.x + half * together];
            EACH(i, 4) total[i] = combine(total[i], other[i]);
            shared[threadIdx.x] = total;
        }
        __syncthreads();
        total = shared[threadIdx.x % together];
        __syncthreads();
        return total;
    }

    template <class Term> INLINE Quad sum(Quad *shared, Term term) const {
        return fold(shared, 0.0f, term, [](float total, float value) { return total + value; });
    }
};

template <class Each> INLINE Quad each_of(Quad first, Quad second, Each each) {
    EACH(i, 4) first[i] = each(first[i], second[i]);
    return first;
}

INLINE Quad times(Quad first, Quad second) { return each_of(first, second, [](float a, float b) { return a * b; }); }
INLINE Quad minus(Quad first, Quad second) { return each_of(first, second, [](float a, float b) { return a - b; }); }
INLINE Quad times(Quad values, float factor) { return each_of(values, [&](float x) { return x * factor; }); }

// `setting` is the factor of a sum or a repeat, or what standardising adds to the variance.
KERNEL(sets_forward, Map x, Map y, int add, Map inverses, SetKind kind, Sets sets, float setting) {
    __shared__ Quad shared[THREADS];
    await_inputs();
    const Share share(sets, kind == SET_REPEAT ? y : x);
    const auto input = [&](unsigned at) { return x.data[at]; };
    if (kind == SET_REPEAT) {
        const Quad values = times(share.own_of(x), setting);
        return share.each([&](unsigned at) { y.put(at, values, add); });
    }
    if (kind == SET_MAX || kind == SET_SOFTMAX) {
        const auto larger = [](float best, float value) { return value > best || value != value ? value : best; };
        const Quad largest = share.fold(shared, -INFINITY, input, larger);
        if (kind == SET_MAX) {
            if (share.leads()) y.data[share.own] = largest;
            return;
        }
        const auto odds = [&](unsigned at) { return each_of(minus(input(at), largest), [](float x) { return expf(x); }); };
        const Quad total = share.sum(shared, odds);
        const Quad inverse = x.live(share.first.quad, each_of(total, [](float total) { return 1.0f / total; }));
        return share.each([&](unsigned at) { y.data[at] = times(odds(at), inverse); });
    }
    const Quad total = share.sum(shared, input);
    if (kind == SET_SUM) {
        if (share.leads()) y.put(share.own, times(total, setting), add);
        return;
    }
    const Quad mean = times(total, 1.0f / share.members);
    const auto centred = [&](unsigned at) { return minus(input(at), mean); };
    const Quad squares = share.sum(shared, [&](unsigned at) { return times(centred(at), centred(at)); });
    const auto inverse_of = [&](float squares) { return 1.0f / sqrtf(squares / share.members + setting); };
    const Quad inverse = x.live(share.first.quad, each_of(squares, inverse_of));
    share.each([&](unsigned at) { y.data[at] = times(centred(at), inverse); });
    if (inverses.data && share.leads()) inverses.data[share.own] = inverse;
}

// Only a maximum is given its `x`, and only standardising its `inverses`.
KERNEL(sets_backward, Map x, Map y, Map dy, Map dx, int add, Map inverses, Sets sets) {
    __shared__ Quad shared[THREADS];
    await_inputs();
    const Share share(sets, dx);
    if (x.data) {
        // Members that tie share the gradient.
        const Quad largest = share.own_of(y);
        const auto wins = [&](unsigned at) {
            return each_of(x.data[at], largest, [](float x, float most) { return x < most ? 0.0f : 1.0f; });
        };
        const Quad ties = share.sum(shared, wins);
        const Quad gradient = each_of(share.own_of(dy), ties, [](float gradient, float ties) { return gradient / ties; });
        return share.each([&](unsigned at) { dx.put(at, times(wins(at), gradient), add); });
    }
    const Quad along = share.sum(shared, [&](unsigned at) { return times(dy.data[at], y.data[at]); });
    if (!inverses.data) {
        return share.each([&](unsigned at) { dx.put(at, times(y.data[at], minus(dy.data[at], along)), add); });
    }

    // Standardising takes the mean, and the part along its result, out of the gradient.
    const Quad total = share.sum(shared, [&](unsigned at) { return dy.data[at]; });
    const Quad inverse = share.own_of(inverses);
    share.each([&](unsigned at) {
        Quad gradient = dy.data[at];
        add_scaled(gradient, total, -1.0f / share.members);
        add_scaled(gradient, times(y.data[at], along), -1.0f / share.members);
        dx.put(at, times(gradient, inverse), add);
    });
}
