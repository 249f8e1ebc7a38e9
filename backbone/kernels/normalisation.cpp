// BatchNorm, the residual sum and the activation in one, on rows of channels. Each call is one segment of a batch.
#include <cmath>
#include <vector>

#include "activation.h"
#include "scratch.h"

namespace {

thread_local Scratch row_scratch;

struct Shape {
    Index rows, channels;
    int threads;

    Shape(Index rows, Index channels, Index threads)
        : rows(rows), channels(channels), threads(rows * channels < (1 << 15) ? 1 : threads) {}
    Index padded() const { return round_up(channels, LANES); }

    template <class B>
    B* bits_of(B* kept, Index row) const {
        return kept ? kept + row * (padded() / LANES) : nullptr;
    }
};

struct Pair {
    Vec first, second;
};

// Per channel, the sums over all rows of both halves of term(row, offset, lanes): [first][padded], [second][padded].
// Short runs are summed in float32, and the runs in float64, in an order that depends on the thread count alone.
template <class Term>
std::vector<double> channel_sums(const Shape shape, Term term) {
    constexpr Index RUN = 32;
    const Index padded = shape.padded(), runs = ceil_div(shape.rows, RUN);
    std::vector<double> sums(shape.threads * 2 * padded);
#pragma omp parallel for num_threads(shape.threads) firstprivate(term, shape)
    for (int share = 0; share < shape.threads; share++) {
        double* own = sums.data() + share * 2 * padded;
        float* run_sums = row_scratch.floats(2 * padded);
        for (Index run = runs * share / shape.threads; run < runs * (share + 1) / shape.threads; run++) {
            std::fill_n(run_sums, 2 * padded, 0.f);
            for (Index row = run * RUN; row < std::min(shape.rows, (run + 1) * RUN); row++) {
                for_vectors(shape.channels, [&](Index c, auto lanes) INLINED {
                    Pair pair = term(row, c, lanes);
                    store(run_sums + c, load(run_sums + c) + pair.first);
                    store(run_sums + padded + c, load(run_sums + padded + c) + pair.second);
                });
            }
            for (Index i = 0; i < 2 * padded; i++) own[i] += run_sums[i];
        }
    }
    for (Index i = 2 * padded; i < Index(sums.size()); i++) sums[i % (2 * padded)] += sums[i];
    return sums;
}

// The mean and the biased variance. They are summed around a rough mean, lest a large one cancel the variance.
template <class T>
void moments(const T* x, const Shape shape, float* mean, float* variance) {
    const Index channels = shape.channels, samples = std::min<Index>(shape.rows, 16);
    for_vectors(channels, [&](Index c, auto lanes) {
        Vec sum{};
        for (Index i = 0; i < samples; i++) sum += load(x + (i * (shape.rows - 1) / samples) * channels + c, lanes);
        store(mean + c, sum / float(samples), lanes);
    });
    const auto sums = channel_sums(shape, [=](Index row, Index c, auto lanes) INLINED {
        Vec offset = load(x + row * channels + c, lanes) - load(mean + c, lanes);
        return Pair{offset, offset * offset};
    });
    for (Index c = 0; c < channels; c++) {
        double offset = sums[c] / shape.rows;
        mean[c] += offset;
        variance[c] = std::max(sums[shape.padded() + c] / shape.rows - offset * offset, 0.0);
    }
}

// out = the activation of value(position in x, offset, lanes).
template <class T, class Value>
void activate_rows(Value value, const Shape shape, const Activation activation, T* out, Bits* kept) {
#pragma omp parallel num_threads(shape.threads) firstprivate(value, shape, activation)
    {
        float* scratch = row_scratch.floats(shape.padded());
#pragma omp for nowait
        for (Index row = 0; row < shape.rows; row++) {
            const Index start = row * shape.channels;
            activation.apply([&](Index c, auto lanes) INLINED { return value(start + c, c, lanes); }, shape.channels,
                             scratch, out + start, shape.bits_of(kept, row));
        }
    }
}

// Calls write(position in x, offset, lanes, the gradient before the activation).
template <class T, class Write>
void pass_rows(const T* dy, const Bits* kept, const Shape shape, Write write) {
#pragma omp parallel for num_threads(shape.threads) firstprivate(write, shape)
    for (Index row = 0; row < shape.rows; row++) {
        const Index start = row * shape.channels;
        const Bits* bits = shape.bits_of(kept, row);
        for_vectors(shape.channels, [&](Index c, auto lanes) INLINED {
            write(start + c, c, lanes, passed(dy + start, bits, c, lanes));
        });
    }
}

}  // namespace

extern "C" {

Index vector_lanes() { return LANES; }

// Writes `out`, `kept` and statistics = [mean][1 / deviation], and moves the running statistics if `training`.
// Values are rounded to the maps' type after the norm and after the sum, as separate operations would round them.
void normalise(void* maps, void* residual_maps, void* out, Bits* kept, float* statistics, const float* weight,
               const float* bias, float* running_mean, float* running_variance, double momentum, double epsilon,
               Index training, Index k, Index relu, Index rows, Index channels, Index bfloat16, Index threads) {
    with_type(bfloat16, [&](auto type) {
        using T = decltype(type);
        const T *x = static_cast<T*>(maps), *residual = static_cast<T*>(residual_maps);
        const Shape shape(rows, channels, threads);
        float *mean = statistics, *inverse = statistics + channels;
        std::vector<float> variance(running_variance, running_variance + channels), scales(channels);
        if (training) moments(x, shape, mean, variance.data());
        else std::copy_n(running_mean, channels, mean);
        for (Index c = 0; c < channels; c++) {
            inverse[c] = 1 / std::sqrt(variance[c] + epsilon);
            scales[c] = weight[c] * inverse[c];
            if (!training) continue;
            running_mean[c] = (1 - momentum) * running_mean[c] + momentum * mean[c];
            running_variance[c] = (1 - momentum) * running_variance[c] + momentum * variance[c] * rows / (rows - 1);
        }
        auto value = [=, scale = scales.data()](Index at, Index c, auto lanes) INLINED {
            Vec centred = load(x + at, lanes) - load(mean + c, lanes);
            Vec v = rounded<T>(centred * load(scale + c, lanes) + load(bias + c, lanes));
            return residual ? rounded<T>(v + load(residual + at, lanes)) : v;
        };
        activate_rows(value, shape, {k, relu != 0}, static_cast<T*>(out), kept);
    });
}

// Writes the gradients of the maps and (unless null) of the residual, and adds to those of the weight and bias.
void normalise_backward(void* maps, void* out_gradient, void* maps_gradient, void* residual_gradient, const Bits* kept,
                        const float* statistics, const float* weight, float* weight_gradient, float* bias_gradient,
                        Index training, Index rows, Index channels, Index bfloat16, Index threads) {
    with_type(bfloat16, [&](auto type) {
        using T = decltype(type);
        const T *x = static_cast<T*>(maps), *dy = static_cast<T*>(out_gradient);
        T *dx = static_cast<T*>(maps_gradient), *dresidual = static_cast<T*>(residual_gradient);
        const Shape shape(rows, channels, threads);
        const float *mean = statistics, *inverse = statistics + channels;
        const auto sums = channel_sums(shape, [=](Index row, Index c, auto lanes) INLINED {
            Vec g = passed(dy + row * channels, shape.bits_of(kept, row), c, lanes);
            return Pair{g, g * (load(x + row * channels + c, lanes) - load(mean + c, lanes))};
        });
        // dx = scale · (g - shift - slope · (x - mean)); the last two terms come from the batch's statistics.
        std::vector<float> factors(3 * shape.padded());
        float *scale = factors.data(), *shift = scale + shape.padded(), *slope = shift + shape.padded();
        for (Index c = 0; c < channels; c++) {
            const double dweight = sums[shape.padded() + c] * inverse[c];
            weight_gradient[c] += dweight;
            bias_gradient[c] += sums[c];
            scale[c] = weight[c] * inverse[c];
            shift[c] = sums[c] / rows;
            slope[c] = dweight * inverse[c] / rows;
        }
        pass_rows(dy, kept, shape, [=](Index at, Index c, auto lanes, Vec g) INLINED {
            if (dresidual) store(dresidual + at, g, lanes);
            if (training) g -= load(shift + c) + load(slope + c) * (load(x + at, lanes) - load(mean + c, lanes));
            store(dx + at, rounded<T>(g * load(scale + c)), lanes);
        });
    });
}

void k_winners(void* maps, void* out, Bits* kept, Index k, Index relu, Index rows, Index channels, Index bfloat16,
               Index threads) {
    with_type(bfloat16, [&](auto type) {
        using T = decltype(type);
        auto value = [x = static_cast<T*>(maps)](Index at, Index, auto lanes) INLINED { return load(x + at, lanes); };
        activate_rows(value, {rows, channels, threads}, {k, relu != 0}, static_cast<T*>(out), kept);
    });
}

void k_winners_backward(void* out_gradient, void* maps_gradient, const Bits* kept, Index rows, Index channels,
                        Index bfloat16, Index threads) {
    with_type(bfloat16, [&](auto type) {
        using T = decltype(type);
        T* dx = static_cast<T*>(maps_gradient);
        pass_rows(static_cast<T*>(out_gradient), kept, {rows, channels, threads},
                  [=](Index at, Index, auto lanes, Vec g) INLINED { store(dx + at, g, lanes); });
    });
}

}  // extern "C"
