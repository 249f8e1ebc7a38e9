// A linear layer whose products are taken in 16-bit integers, of which x86 multiplies twice as many at once as floats.
//
// The rows of the input and of the weights are rounded as by `rounded_rows` in ops.py, so no sum leaves 32 bits.
#include <algorithm>
#include <cmath>

#include "gemm.h"
#include "scratch.h"

namespace {

constexpr float LARGEST = 32767, LONGEST = 46300;
constexpr Index BLOCK_BYTES = 192 << 10;  // of rounded input rows, which stay in the second-level cache
constexpr Index LEAST_ROWS = 8 * BLOCK_ROWS;

thread_local Scratch row_scratch;

// Two neighbouring integers of a row.
using Pair = int32_t;

// Per lane, the product of the low halves plus that of the high halves.
INLINE Ints multiply_pairs(Ints a, Ints b) {
#if defined(USE_AVX512) && defined(__AVX512BW__)
    return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(USE_AVX2)
    return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
    return (Ints(Words(a) << 16) >> 16) * (Ints(Words(b) << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

// Writes `count` values as integers, and zeros up to a whole vector. Returns their step, or NaN if one is not finite.
INLINE float round_row(const float* x, Index count, Pair* to) {
    const auto larger = [](auto a, auto b) INLINED { return a > b ? a : b; };
    Vec peaks = splat(1e-30f), squares{};
    for_vectors(count, [&](Index at, auto lanes) INLINED {
        peaks = larger(Vec(Words(load(x + at, lanes)) & 0x7fffffff), peaks);
    });
    const float peak = fold<float>(peaks, larger), inverse = 1 / peak;
    for_vectors(count, [&](Index at, auto lanes) INLINED {
        const Vec share = load(x + at, lanes) * inverse;
        squares += share * share;
    });
    const float length = std::sqrt(fold<float>(squares, [](auto a, auto b) INLINED { return a + b; }));
    const float room = LONGEST - std::sqrt(float(count)) / 2;  // rounding may lengthen the row
    const float step = peak * larger(1 / LARGEST, length / room), scale = 1 / step;
    for_vectors(count, [&](Index at, auto lanes) INLINED {
        // The sum's last bits are the nearest integer.
        const Halves rounded = __builtin_convertvector(Words(load(x + at, lanes) * scale + 0x1.8p23f), Halves);
        std::memcpy(to + at / 2, &rounded, sizeof rounded);
    });
    return step;
}

// The place of one panel in a layer: out[rows][width] = rounded rows · panel, times both steps, plus the bias.
struct Part {
    const Pair *rows, *panel;
    const float *row_steps, *column_steps, *bias;
    float* out;
    Index pairs, row_stride, out_stride, width;
};

template <int ROWS>
INLINE void multiply_integers(const Part& p, Index row) {
    const Pair *a = p.rows + row * p.row_stride, *b = p.panel;
    float* out = p.out + row * p.out_stride;
    Ints sums[ROWS][PANEL_VECTORS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        __builtin_prefetch(out + r * p.out_stride, 1);
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) sums[r][v] = Ints{};
    }
    const Index row_stride = p.row_stride, panel_size = p.pairs * PANEL;
    for (const Pair* end = b + panel_size; b != end; a++, b += PANEL) {
        Ints columns[PANEL_VECTORS];
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) std::memcpy(&columns[v], b + v * LANES, sizeof(Ints));
        UNROLL for (int r = 0; r < ROWS; r++) {
            const Ints pair = a[r * row_stride] + Ints{};
            UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
                sums[r][v] += multiply_pairs(pair, columns[v]);
#if defined(USE_AVX2)
                asm volatile("" : "+x"(sums[r][v]));  // or else GCC takes all products first, and runs out of registers
#endif
            }
        }
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int v = 0; v < PANEL_VECTORS; v++) {
            const Index at = v * LANES;
            const Vec sum = __builtin_convertvector(sums[r][v], Vec) * load(p.column_steps + at);
            const Vec value = sum * p.row_steps[row + r] + load(p.bias + at);
            if (at + LANES <= p.width) store(out + r * p.out_stride + at, value);
            else if (at < p.width) store(out + r * p.out_stride + at, value, int(p.width - at));
        }
    }
}

__attribute__((noinline)) void multiply_panel(const Part& p, Index rows) {
    Index row = 0;
    for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS) multiply_integers<BLOCK_ROWS>(p, row);
    for (; row < rows; row++) multiply_integers<1>(p, row);
}

}  // namespace

// Rounds weights[columns][depth] into `panels`, which start as zeros and have room for whole panels and pairs.
extern "C" void round_weights(const float* weights, Pair* panels, float* steps, Index columns, Index depth, Index) {
    const Index pairs = ceil_div(depth, 2);
    Pair* row = reinterpret_cast<Pair*>(row_scratch.floats(odd_lines(pairs)));
    for (Index column = 0; column < columns; column++) {
        steps[column] = round_row(weights + column * depth, depth, row);
        Pair* to = panels + column / PANEL * PANEL * pairs + column % PANEL;
        for (Index pair = 0; pair < pairs; pair++) to[pair * PANEL] = row[pair];
    }
}

// out[rows][columns] = x[rows][depth] · weights + bias. `steps` and `bias` are filled up to whole panels.
extern "C" void integer_linear(const float* x, const Pair* panels, const float* steps, const float* bias, float* out,
                               Index rows, Index columns, Index depth, Index threads) {
    const Index pairs = ceil_div(depth, 2), stride = odd_lines(pairs);
    const Index most = std::max(LEAST_ROWS, BLOCK_BYTES / (stride * 4));
    const Index block = round_up(ceil_div(rows, round_up(ceil_div(rows, most), threads)), BLOCK_ROWS);
#pragma omp parallel for num_threads(threads)
    for (Index first = 0; first < rows; first += block) {
        const Index count = std::min(block, rows - first);
        float* memory = row_scratch.floats(block * (stride + 1));
        Pair* rounded = reinterpret_cast<Pair*>(memory);
        float* row_steps = memory + block * stride;
        const float* from = x + first * depth;
        for (Index r = 0; r < count; r++) row_steps[r] = round_row(from + r * depth, depth, rounded + r * stride);
        for (Index at = 0; at < columns; at += PANEL) {
            float* to = out + first * columns + at;
            const Pair* panel = panels + at * pairs;
            multiply_panel({rounded, panel, row_steps, steps + at, bias + at, to, pairs, stride, columns, columns - at},
                           count);
        }
    }
}
