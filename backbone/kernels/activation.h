// ReLU and k-winners-take-all on one pixel's channels, with one bit per value that records whether it stayed.
#pragma once

#include "selection.h"

using Bits = uint16_t;  // of one vector

struct Activation {
    Index k;  // the k largest values stay, ties included; 0 sets no limit
    bool relu;

    // Writes the activation of value(offset, lanes) to `out`. `row` is scratch for the channels; `kept` may be null.
    template <class T, class Value>
    INLINE void apply(Value value, Index channels, float* row, T* out, Bits* kept) const {
        auto keep = [&](Index c, auto lanes, Vec v, Ints dropped) INLINED {
            store(out + c, where(dropped, Vec{}, v), lanes);
            if (kept) kept[size_t(c) / LANES] = ~to_bits(dropped);
        };
        if (!k) {
            const Ints active = Ints{} - int(relu);
            for_vectors(channels, [&](Index c, auto lanes) INLINED {
                Vec v = value(c, lanes);
                keep(c, lanes, v, (v <= 0) & active);
            });
            return;
        }
        // Count first: with fewer than k values above the floor, the floor is the threshold.
        const float floor = relu ? 0 : -INFINITE;
        Ints counts{};
        for_vectors(channels, [&](Index c, auto lanes) INLINED {
            Vec v = value(c, lanes);
            if (lanes < LANES) v = where(lane_numbers() < int(lanes), v, splat(-INFINITE));
            store(row + c, v);
            counts -= v > floor;
            keep(c, lanes, v, v < floor);
        });
        const Index above = fold<int32_t>(counts, [](auto a, auto b) { return a + b; });
        if (above < k) return;
        const float threshold = Rivals{row, channels}.kth_largest(k, floor, above);
        for_vectors(channels, [&](Index c, auto lanes) INLINED {
            Vec v = load(row + c);
            keep(c, lanes, v, v < threshold);
        });
    }
};

// The gradient before the activation, for one vector of a pixel. Without `kept`, everything stayed.
template <class T, class Lanes>
INLINE Vec passed(const T* gradient, const Bits* kept, Index c, Lanes lanes) {
    Vec v = load(gradient + c, lanes);
    return kept ? where(from_bits(kept[size_t(c) / LANES]), v, Vec{}) : v;
}
