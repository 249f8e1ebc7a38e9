// Winograd's minimal filtering (Lavin and Gray, 2016), with its matrices worked out at compile time.
//
// Along one axis, a tile of outputs is  result · ((filter · taps) ⊙ (data · inputs)).  Each element of the product
// is a "point". In two dimensions every matrix is applied from both sides.
#pragma once

#include "simd.h"

struct Matrix {
    int rows = 0, columns = 0;
    float at[9][9] = {};

    constexpr void set(int row, int column, double value) {
        at[row][column] = float(value);
        rows = row < rows ? rows : row + 1;
        columns = column < columns ? columns : column + 1;
    }
};

// The positions first, first + step, ...
struct Run {
    int first, step;
    constexpr int operator[](int i) const { return first + i * step; }
};

struct Scheme {
    int step, padding;  // tile t reads from position t · step - padding
    Matrix data = {}, filter = {}, result = {};
    Matrix filter_transposed = {}, result_transposed = {};  // for the gradient of the weights

    constexpr int points() const { return data.rows * data.rows; }
    constexpr int taps() const { return filter.columns * filter.columns; }

    constexpr void set_filter(int point, int tap, double value) {
        filter.set(point, tap, value);
        filter_transposed.set(tap, point, value);
    }

    constexpr void set_result(int output, int point, double value) {
        result.set(output, point, value);
        result_transposed.set(point, output, value);
    }

    // Adds out[i] += in[i] · tap for i < count.
    constexpr Scheme with_products(int count, Run in, int tap, Run out) const {
        Scheme s = *this;
        for (int i = 0, point = data.rows; i < count; i++, point++) {
            s.data.set(point, in[i], 1);
            s.set_filter(point, tap, 1);
            s.set_result(out[i], point, 1);
        }
        return s;
    }

    // Adds out[i] += Σ in[i + j] · tap[j] for i < 4, by interpolation at `nodes` and at infinity (Toom-Cook).
    template <int N>
    constexpr Scheme with_filter(const double (&nodes)[N], Run in, Run tap, Run out) const {
        constexpr int outputs = 4, length = N + 2 - outputs;
        Scheme s = *this;
        for (int n = 0, point = data.rows; n <= N; n++, point++) {
            double polynomial[N + 1] = {1}, at_node = 1;  // its roots are the other nodes
            for (int other = 0; other < N; other++) {
                if (other == n) continue;
                for (int i = N; i >= 0; i--) polynomial[i] = (i ? polynomial[i - 1] : 0) - nodes[other] * polynomial[i];
                if (n < N) at_node *= nodes[n] - nodes[other];
            }
            for (int i = 0; i <= N; i++) s.data.set(point, in[i], polynomial[i]);
            if (n == N) {
                s.set_filter(point, tap[length - 1], 1);
                s.set_result(out[outputs - 1], point, 1);
                break;
            }
            double power = 1;
            for (int i = 0; i < outputs; power *= nodes[n], i++) {
                if (i < length) s.set_filter(point, tap[i], power / at_node);
                s.set_result(out[i], point, power);
            }
        }
        return s;
    }

    // Adds an output that is always 0.
    constexpr Scheme with_gap(int output) const {
        Scheme s = *this;
        s.set_result(output, 0, 0);
        return s;
    }
};

// Nodes near 1 in size lose fewer digits than the usual 0, ±1, ±2.
constexpr double THREE_TAPS[] = {0, 0.625, -0.625, 1.5, -1.5};
constexpr double TWO_TAPS[] = {0, 1, -1, 0.5};

// Each convolution comes with the one that gives its input's gradient.
// 3×3: 36 products for 16 outputs, in place of 144.
constexpr Scheme DENSE = Scheme{4, 1}.with_filter(THREE_TAPS, {0, 1}, {0, 1}, {0, 1});
constexpr Scheme DENSE_BACK = Scheme{4, 1}.with_filter(THREE_TAPS, {0, 1}, {2, -1}, {0, 1});
// 3×3 with stride 2: the outer taps see every other input, and the middle tap the rest. 81 products in place of 144.
constexpr Scheme STRIDED =
    Scheme{8, 1}.with_filter(TWO_TAPS, {0, 2}, {0, 2}, {0, 1}).with_products(4, {1, 2}, 1, {0, 1});
constexpr Scheme STRIDED_BACK =
    Scheme{4, 0}.with_filter(TWO_TAPS, {0, 1}, {2, -2}, {1, 2}).with_products(4, {0, 1}, 1, {0, 2});
// 1×1 with stride 2: a plain matrix product.
constexpr Scheme SHORTCUT = Scheme{2, 0}.with_products(1, {0, 1}, 0, {0, 1});
constexpr Scheme SHORTCUT_BACK = Scheme{1, 0}.with_products(1, {0, 1}, 0, {0, 1}).with_gap(1);

// write(i, j, (M · X · Mᵀ)[i][j]) for the matrix M = S.*PART and X[i][j] = read(i, j). M's zeros cost nothing.
template <const Scheme& S, Matrix Scheme::*PART, class Read, class Write>
INLINE void transform(Read read, Write write) {
    static constexpr Matrix m = S.*PART;
    auto dot = [](int row, const Vec* values) INLINED {
        Vec sum = -Vec{};  // adding to -0 changes nothing, so the compiler drops it
        UNROLL for (int i = 0; i < m.columns; i++) {
            if (m.at[row][i] != 0) sum += m.at[row][i] * values[i];
        }
        return sum;
    };
    Vec half[m.rows][m.columns];
    _Pragma("GCC unroll 1") for (int j = 0; j < m.columns; j++) {
        Vec column[m.columns];
        UNROLL for (int i = 0; i < m.columns; i++) column[i] = read(i, j);
        UNROLL for (int i = 0; i < m.rows; i++) half[i][j] = dot(i, column);
    }
    _Pragma("GCC unroll 1") for (int i = 0; i < m.rows; i++) {
        Vec row[m.columns];
        UNROLL for (int j = 0; j < m.columns; j++) row[j] = half[i][j];
        UNROLL for (int j = 0; j < m.rows; j++) write(i, j, dot(j, row));
    }
}
