// Moves tiles of feature maps, and panels of weights, to and from a scheme's points.
#pragma once

#include <algorithm>

#include "gemm.h"
#include "scratch.h"
#include "schemes.h"

// data[images][height][width][channels], in float32 or bfloat16. All that is made from them is float32.
struct Maps {
    void* data;
    bool bfloat16;
    Index images, height, width, channels;
};

// data[outputs][taps][inputs]
struct Weights {
    float* data;
    Index outputs, inputs;
};

struct Range {
    Index first, count;

    // The n-th piece, if pieces have that size.
    Range piece(Index n, Index size) const { return {first + n * size, std::min(size, count - n * size)}; }
};

// One matrix for each point: data[point][row][column].
struct Planes {
    Index row_stride, stride;
    float* data = nullptr;

    Planes(Index rows, Index columns) : row_stride(round_up(columns, LANES)), stride(odd_lines(rows * row_stride)) {}
    float* at(Index point, Index row = 0) const { return data + point * stride + row * row_stride; }

    // The n-th set of `points` planes in `memory`.
    Planes in(float* memory, Index points = 0, Index n = 0) const {
        Planes placed = *this;
        placed.data = memory + n * points * stride;
        return placed;
    }
    Planes in(Scratch& scratch, Index points) const { return in(scratch.floats(points * stride)); }
};

// The tiles that cover a convolution's output, numbered image by image and row by row.
struct Tiling {
    Index down, across, count;

    Tiling(const Maps& out, int size)
        : down(ceil_div(out.height, size)), across(ceil_div(out.width, size)), count(out.images * down * across) {}
};

// A tile's pixels in some maps. It may hang over their edges.
struct Window {
    Maps maps;
    Index top, left, corner;

    Window(const Maps& maps, const Tiling& tiling, Index tile, int step, int padding) : maps(maps) {
        Index row = tile / tiling.across;
        top = row % tiling.down * step - padding;
        left = tile % tiling.across * step - padding;
        corner = ((row / tiling.down * maps.height + top) * maps.width + left) * maps.channels;
    }
    bool has(int i, int j) const {
        return uint64_t(top + i) < uint64_t(maps.height) && uint64_t(left + j) < uint64_t(maps.width);
    }
    template <class T>
    T* at(T, int i, int j) const {
        return static_cast<T*>(maps.data) + (corner + (i * maps.width + j) * maps.channels);
    }
};

// Some channels of a window, into one row of each plane.
template <const Scheme& S, Matrix Scheme::*PART>
__attribute__((noinline)) void read_window(const Window window, Range channels, const Planes to, Index row) {
    with_type(window.maps.bfloat16, [&](auto type) INLINED {
        for_vectors(channels.count, [&](Index c, auto lanes) INLINED {
            transform<S, PART>(
                [&](int i, int j) INLINED {
                    return window.has(i, j) ? load(window.at(type, i, j) + channels.first + c, lanes) : Vec{};
                },
                [&](int i, int j, Vec v) INLINED { store(to.at(i * S.data.rows + j, row) + c, v); });
        });
    });
}

template <const Scheme& S>
void read_input(const Maps& x, const Tiling& tiling, Index tile, Range channels, const Planes& to, Index row) {
    read_window<S, &Scheme::data>({x, tiling, tile, S.step, S.padding}, channels, to, row);
}

template <const Scheme& S>
void read_output_gradient(const Maps& dy, const Tiling& tiling, Index tile, const Planes& to, Index row) {
    read_window<S, &Scheme::result_transposed>({dy, tiling, tile, S.result.rows, 0}, {0, dy.channels}, to, row);
}

template <const Scheme& S>
void write_output(const Planes from, Index row, const Maps& y, const Tiling& tiling, Index tile, Range channels) {
    const Window window(y, tiling, tile, S.result.rows, 0);
    with_type(y.bfloat16, [&](auto type) INLINED {
        for_vectors(channels.count, [&](Index c, auto lanes) INLINED {
            transform<S, &Scheme::result>(
                [&](int i, int j) INLINED { return load(from.at(i * S.data.rows + j, row) + c); },
                [&](int i, int j, Vec v) INLINED {
                    if (!window.has(i, j)) return;
                    store(window.at(type, i, j) + channels.first + c, rounded<decltype(type)>(v), lanes);
                });
        });
    });
}

// Starts to fetch the lines that `write_output` will write.
template <const Scheme& S>
INLINE void prefetch_output(const Maps& y, const Tiling& tiling, Index tile, Range channels) {
    const Window window(y, tiling, tile, S.result.rows, 0);
    with_type(y.bfloat16, [&](auto type) INLINED {
        for (int i = 0; i < S.result.rows; i++) {
            for (int j = 0; j < S.result.rows && window.has(i, j); j++) {
                const auto* pixel = window.at(type, i, j) + channels.first;
                for (Index c = 0; c < channels.count; c += 64 / sizeof type) __builtin_prefetch(pixel + c, 1, 2);
            }
        }
    });
}

// to[tap][input][PANEL], for a panel of outputs.
inline void pack_outputs(const Weights& w, int taps, Range panel, float* to) {
    const Index length = taps * w.inputs;
    if (panel.count < PANEL) std::fill_n(to, length * PANEL, 0.f);
    for (Index start = 0; start < length; start += 16) {
        const Index count = std::min<Index>(16, length - start);
        for (Index k = 0; k < panel.count; k++) {
            const float* from = w.data + (panel.first + k) * length + start;
            __builtin_prefetch(from + 64);
            UNROLL for (Index i = 0; i < count; i++) to[(start + i) * PANEL + k] = from[i];
        }
    }
}

// to[tap][output][PANEL], for a panel of inputs.
inline void pack_inputs(const Weights& w, int taps, Range panel, float* to) {
    for (Index k = 0; k < w.outputs; k++) {
        for (int tap = 0; tap < taps; tap++) {
            const float* from = w.data + (k * taps + tap) * w.inputs + panel.first;
            float* row = to + (tap * w.outputs + k) * PANEL;
            for_vectors(panel.count, [&](Index c, auto lanes) INLINED { store(row + c, load(from + c, lanes)); });
        }
    }
}

// The weights that give a panel of channels: of the output, or of the input's gradient if `back`.
template <const Scheme& S>
void read_weights(const Weights& w, bool back, Range panel, const Planes to) {
    static thread_local Scratch scratch;
    const Index depth = back ? w.outputs : w.inputs;
    float* packed = scratch.floats(S.taps() * depth * PANEL);
    (back ? pack_inputs : pack_outputs)(w, S.taps(), panel, packed);
    for (Index row = 0; row < depth; row++) {
        for (Index c = 0; c < panel.count; c += LANES) {
            transform<S, &Scheme::filter>(
                [&](int i, int j) INLINED {
                    return load(packed + ((i * S.filter.columns + j) * depth + row) * PANEL + c);
                },
                [&](int i, int j, Vec v) INLINED { store(to.at(i * S.data.rows + j, row) + c, v); });
        }
    }
}

// The gradient of some outputs' weights for a panel of inputs. The planes' first row is the first output's.
template <const Scheme& S>
void write_weight_gradient(const Planes from, const Weights dw, Range outputs, Range panel, bool add) {
    for (Index row = 0; row < outputs.count; row++) {
        float* taps = dw.data + (outputs.first + row) * S.taps() * dw.inputs + panel.first;
        for_vectors(panel.count, [&](Index c, auto lanes) INLINED {
            transform<S, &Scheme::filter_transposed>(
                [&](int i, int j) INLINED { return load(from.at(i * S.data.rows + j, row) + c); },
                [&](int i, int j, Vec v) INLINED {
                    float* to = taps + (i * S.filter.columns + j) * dw.inputs + c;
                    store(to, add ? load(to, lanes) + v : v, lanes);
                });
        });
    }
}
