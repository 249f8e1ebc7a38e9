// The process's allocator, where it is glibc's. It serves the tensors that PyTorch's own operations make.
#include <cstdlib>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

// Makes malloc keep a step's worth of freed memory. It would hand it back, and each step would fault it in again.
extern "C" void keep_freed_memory() {
#if defined(__GLIBC__)
    mallopt(M_MMAP_THRESHOLD, 32 << 20);  // where glibc's own threshold ends up
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
}
