// The product of a matrix with a panel: a few vectors' worth of columns, whose sums stay in registers.
#pragma once

#include "simd.h"

constexpr int BLOCK_ROWS = LANES == 16 ? 8 : 6;
#if defined(__aarch64__) || SARL_LANES == 4  // 32 registers of 4 lanes
constexpr int PANEL_VECTORS = 4;
#else
constexpr int PANEL_VECTORS = 2;
#endif
constexpr int PANEL = PANEL_VECTORS * LANES;

// c[rows][PANEL] = a[rows][depth] · b[depth][PANEL], of which the first `columns` matter.
struct Product {
    const float* a;
    Index row_stride, depth_stride;  // of a
    const float* b;
    float* c;
    Index rows, depth, columns;
    bool add;             // to what c holds
    const float* next_a;  // the next product's, which is fetched meanwhile
};

template <int ROWS, int VECTORS>
INLINE void multiply_block(const Product& p, Index row) {
    const float *a = p.a + row * p.row_stride, *b = p.b, *ahead = p.next_a + row * p.depth;
    const Index row_stride = p.row_stride, depth_stride = p.depth_stride;
    float* c = p.c + row * PANEL;
    Vec sums[ROWS][VECTORS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        __builtin_prefetch(c + r * PANEL, 1);
        UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] = Vec{};
    }
#pragma GCC unroll 2
    for (const float* end = b + p.depth * PANEL; b != end; a += depth_stride, b += PANEL, ahead += ROWS) {
        __builtin_prefetch(ahead, 0, 2);
        Vec columns[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) columns[v] = load(b + v * LANES);
        UNROLL for (int r = 0; r < ROWS; r++) {
            UNROLL for (int v = 0; v < VECTORS; v++) sums[r][v] += a[r * row_stride] * columns[v];
        }
    }
    const bool add = p.add;
    UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int v = 0; v < VECTORS; v++) {
            float* to = c + r * PANEL + v * LANES;
            store(to, add ? load(to) + sums[r][v] : sums[r][v]);
        }
    }
}

// The rows from `row` on, in the largest blocks that fit.
template <int ROWS, int VECTORS>
INLINE void multiply_rows(const Product& p, Index row) {
    for (; row + ROWS <= p.rows; row += ROWS) multiply_block<ROWS, VECTORS>(p, row);
    if constexpr (ROWS > 1) multiply_rows<(ROWS > 2 ? ROWS - 2 : 1), VECTORS>(p, row);
}

template <int VECTORS = PANEL_VECTORS>
__attribute__((noinline)) void multiply(const Product& p) {
    if constexpr (VECTORS > 1) {
        if (p.columns <= (VECTORS - 1) * LANES) return multiply<VECTORS - 1>(p);
    }
    multiply_rows<BLOCK_ROWS, VECTORS>(p, 0);
}
