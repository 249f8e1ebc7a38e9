// The threshold of k-winners-take-all, found by counting: no value is moved, and every pass is vectorised.
#pragma once

#include <algorithm>
#include <limits>

#include "simd.h"

constexpr float INFINITE = std::numeric_limits<float>::infinity();

// The values that compete, padded with -∞ to whole vectors. NaN never counts.
struct Rivals {
    const float* values;
    Index count;

    Index count_above(float bound) const {
        Ints counts{};
        for (Index at = 0; at < count; at += LANES) counts -= load(values + at) > bound;
        return fold<int32_t>(counts, [](auto a, auto b) { return a + b; });
    }

    float least_above(float bound) const {
        auto lesser = [](auto a, auto b) { return a < b ? a : b; };
        Vec least = splat(INFINITE);
        for (Index at = 0; at < count; at += LANES) {
            Vec v = load(values + at);
            least = lesser(where(v > bound, v, splat(INFINITE)), least);
        }
        return fold<float>(least, lesser);
    }

    float largest() const {
        auto greater = [](auto a, auto b) { return a > b ? a : b; };
        Vec most = splat(-INFINITE);
        for (Index at = 0; at < count; at += LANES) most = greater(load(values + at), most);
        return fold<float>(most, greater);
    }

    // The k-th largest value, given that `above_low` ≥ k values exceed `low`.
    //
    // `low` rises, and keeps k values above it: by interpolated guesses while it is far off, then value by value.
    // The result rests on that alone; `high` only guides the guesses.
    float kth_largest(Index k, float low, Index above_low) const {
        constexpr Index NEAR = 2;
        float high = above_low - k > NEAR ? std::min(largest(), std::numeric_limits<float>::max()) : low;
        Index above_high = 0;
        bool stalled = false;  // as on a run of ties, which no guess can split
        while (above_low > k) {
            float share = std::clamp(float(above_low - k) / float(above_low - above_high), 0.125f, 0.875f);
            float guess = low * (1 - share) + high * share;
            bool guessing = above_low - k > NEAR && !stalled && low < guess && guess < high;
            float bound = guessing ? guess : least_above(low);
            Index above = count_above(bound);
            if (!guessing && above < k) return bound;
            stalled = guessing && (above == above_low || above == above_high);
            if (above >= k) low = bound, above_low = above;
            else high = bound, above_high = above;
        }
        return least_above(low);
    }
};
