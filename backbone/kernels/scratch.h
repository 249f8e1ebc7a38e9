// Memory that is reused from call to call: touching fresh pages costs more than most of the kernels do.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#include "simd.h"

// An uninitialised buffer that only grows. Each use has its own, as a thread_local.
class Scratch {
  public:
    float* floats(Index count) {
        Index bytes = round_up(count * sizeof(float), HUGE_PAGE);
        if (bytes > size) {
            memory.reset(std::aligned_alloc(HUGE_PAGE, bytes));
            if (!memory) throw std::bad_alloc();
            size = bytes;
#if defined(MADV_HUGEPAGE)
            madvise(memory.get(), bytes, MADV_HUGEPAGE);
#endif
        }
        return static_cast<float*>(memory.get());
    }

  private:
    static constexpr Index HUGE_PAGE = 2 << 20;
    std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
    Index size = 0;
};

// At least `count` floats, as an odd number of cache lines: rows at this stride fall into different cache sets.
constexpr Index odd_lines(Index count) { return (ceil_div(count, 16) | 1) * 16; }
