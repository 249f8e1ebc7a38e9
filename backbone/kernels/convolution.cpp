// Convolutions and their gradients as one matrix product per point, in blocks that stay in the cache.
//
// Where the transformed weights are small, they are kept whole and each thread takes its own blocks of tiles. Where
// they are large, the threads share a block of tiles, and each makes one panel of weights at a time.
#include <omp.h>

#include "tiles.h"

namespace {

constexpr Index SMALL_WEIGHTS = 4 << 20;  // bytes
constexpr Index BLOCK_BYTES = 128 << 10;  // of transformed tiles in a thread's own block
constexpr Index SHARED_TILES = 128;       // at most, in a shared block

thread_local Scratch tile_scratch, weight_scratch, panel_scratch;

bool is_small(const Weights& w, int points) { return points * w.outputs * w.inputs * 4 <= SMALL_WEIGHTS; }

// The tiles in a thread's own block: at least `fewest`, unless that leaves threads idle.
Index own_tiles(const Tiling& tiling, Index floats_per_tile, Index fewest, int threads) {
    Index fitting = std::min<Index>(BLOCK_BYTES / 4 / floats_per_tile, 24 * BLOCK_ROWS) / BLOCK_ROWS * BLOCK_ROWS;
    return std::min(std::max(fitting, fewest), ceil_div(tiling.count, threads));
}

Index shared_tiles(const Tiling& tiling) { return ceil_div(tiling.count, ceil_div(tiling.count, SHARED_TILES)); }

// y from x; or, with a scheme's `back` twin, the input's gradient from the output's.
template <const Scheme& S>
void convolve(const Maps& x, const Weights& w, bool back, const Maps& y, int threads) {
    constexpr int points = S.points();
    const Tiling tiling(y, S.result.rows);
    const bool small = is_small(w, points);
    const Index block = small ? own_tiles(tiling, points * x.channels, 2 * BLOCK_ROWS, threads) : shared_tiles(tiling);
    const Index blocks = ceil_div(tiling.count, block), panels = ceil_div(y.channels, PANEL);
    const Range all_tiles{0, tiling.count}, inputs{0, x.channels}, outputs{0, y.channels};
    const Planes tile_shape(block, x.channels), weight_shape(x.channels, PANEL);

    auto write_panel = [&](const Planes& data, Range tiles, const Planes& weights, Range panel) {
        const Planes sums = Planes(block, PANEL).in(panel_scratch, points);
        for (int p = 0; p < points; p++) {
            for (Index t = p; points > 1 && t < tiles.count; t += points) {
                prefetch_output<S>(y, tiling, tiles.first + t, panel);  // a few at a time, behind the products
            }
            multiply({data.at(p), data.row_stride, 1, weights.at(p), sums.at(p), tiles.count, x.channels, panel.count,
                      false, data.at((p + 1) % points)});
        }
        for (Index t = 0; t < tiles.count; t++) write_output<S>(sums, t, y, tiling, tiles.first + t, panel);
    };

    if (small) {
        float* weights = weight_scratch.floats(panels * points * weight_shape.stride);
#pragma omp parallel num_threads(threads)
        {
#pragma omp for
            for (Index n = 0; n < panels; n++) {
                read_weights<S>(w, back, outputs.piece(n, PANEL), weight_shape.in(weights, points, n));
            }
            const Planes data = tile_shape.in(tile_scratch, points);
#pragma omp for schedule(dynamic) nowait
            for (Index b = 0; b < blocks; b++) {
                const Range tiles = all_tiles.piece(b, block);
                for (Index t = 0; t < tiles.count; t++) read_input<S>(x, tiling, tiles.first + t, inputs, data, t);
                for (Index n = 0; n < panels; n++) {
                    write_panel(data, tiles, weight_shape.in(weights, points, n), outputs.piece(n, PANEL));
                }
            }
        }
        return;
    }
    const Planes data = tile_shape.in(tile_scratch, points);
#pragma omp parallel num_threads(threads)
    for (Index b = 0; b < blocks; b++) {
        const Range tiles = all_tiles.piece(b, block);
        const Planes weights = weight_shape.in(weight_scratch, points);
#pragma omp for
        for (Index t = 0; t < tiles.count; t++) read_input<S>(x, tiling, tiles.first + t, inputs, data, t);
#pragma omp for schedule(dynamic)
        for (Index n = 0; n < panels; n++) {
            read_weights<S>(w, back, outputs.piece(n, PANEL), weights);
            write_panel(data, tiles, weights, outputs.piece(n, PANEL));
        }
    }
}

// At each point, the sum over tiles of the output's gradient times the input.
template <const Scheme& S>
void weight_gradient(const Maps& x, const Maps& dy, const Weights& dw, int threads) {
    constexpr int points = S.points();
    const Tiling tiling(dy, S.result.rows);
    const bool small = is_small(dw, points);
    const Index block = small ? own_tiles(tiling, points * dy.channels, 48, threads) : shared_tiles(tiling);
    const Index blocks = ceil_div(tiling.count, block), panels = ceil_div(x.channels, PANEL);
    const Range all_tiles{0, tiling.count}, inputs{0, x.channels}, outputs{0, dy.channels};
    // The products walk down these planes' columns.
    const Planes tile_shape(block, odd_lines(dy.channels)), sum_shape(dy.channels, PANEL);

    auto sum_panel = [&](const Planes& errors, Range tiles, Range panel, const Planes& sums, bool add) {
        const Planes data = Planes(block, PANEL).in(panel_scratch, points);
        for (Index t = 0; t < tiles.count; t++) read_input<S>(x, tiling, tiles.first + t, panel, data, t);
        for (int p = 0; p < points; p++) {
            multiply({errors.at(p), 1, errors.row_stride, data.at(p), sums.at(p), dy.channels, tiles.count, panel.count,
                      add, errors.at((p + 1) % points)});
        }
    };

    if (small) {
        // Each share of the blocks has its own sums, which are added in a fixed order.
        const Index shares = std::min<Index>(threads, blocks);
        float* sums = weight_scratch.floats(shares * panels * points * sum_shape.stride);
        auto sums_of = [&](Index share, Index n) { return sum_shape.in(sums, points, share * panels + n); };
#pragma omp parallel num_threads(threads)
        {
            const Planes errors = tile_shape.in(tile_scratch, points);
#pragma omp for
            for (Index share = 0; share < shares; share++) {
                for (Index b = share; b < blocks; b += shares) {
                    const Range tiles = all_tiles.piece(b, block);
                    for (Index t = 0; t < tiles.count; t++) {
                        read_output_gradient<S>(dy, tiling, tiles.first + t, errors, t);
                    }
                    for (Index n = 0; n < panels; n++) {
                        sum_panel(errors, tiles, inputs.piece(n, PANEL), sums_of(share, n), b > share);
                    }
                }
            }
#pragma omp for nowait
            for (Index n = 0; n < panels; n++) {
                for (Index share = 0; share < shares; share++) {
                    write_weight_gradient<S>(sums_of(share, n), dw, outputs, inputs.piece(n, PANEL), share > 0);
                }
            }
        }
        return;
    }
    const Planes errors = tile_shape.in(tile_scratch, points);
#pragma omp parallel num_threads(threads)
    for (Index b = 0; b < blocks; b++) {
        const Range tiles = all_tiles.piece(b, block);
        const Planes sums = sum_shape.in(weight_scratch, points);
#pragma omp for
        for (Index t = 0; t < tiles.count; t++) read_output_gradient<S>(dy, tiling, tiles.first + t, errors, t);
#pragma omp for schedule(dynamic)
        for (Index n = 0; n < panels; n++) {
            sum_panel(errors, tiles, inputs.piece(n, PANEL), sums, false);
            write_weight_gradient<S>(sums, dw, outputs, inputs.piece(n, PANEL), b > 0);
        }
    }
}

enum Unknown { OUTPUT, INPUT_GRADIENT, WEIGHT_GRADIENT };

template <const Scheme& S, const Scheme& BACK>
void solve(Index unknown, const Maps& x, const Weights& w, const Maps& y, int threads) {
    if (unknown == OUTPUT) convolve<S>(x, w, false, y, threads);
    if (unknown == INPUT_GRADIENT) convolve<BACK>(y, w, true, x, threads);
    if (unknown == WEIGHT_GRADIENT) weight_gradient<S>(x, y, w, threads);
}

}  // namespace

// Writes the `unknown` one of x, w and y from the other two. For a gradient, y is the output's gradient.
extern "C" void convolution(Index unknown, void* x, float* w, void* y, Index images, Index height, Index width,
                            Index inputs, Index outputs, Index size, Index stride, Index bfloat16, Index threads) {
    const Maps in{x, bfloat16 != 0, images, height, width, inputs};
    const Maps out{y, bfloat16 != 0, images, ceil_div(height, stride), ceil_div(width, stride), outputs};
    const auto run = size == 1     ? solve<SHORTCUT, SHORTCUT_BACK>
                     : stride == 1 ? solve<DENSE, DENSE_BACK>
                                   : solve<STRIDED, STRIDED_BACK>;
    run(unknown, in, {w, outputs, inputs}, out, threads);
}
