// The process's allocator, where it is glibc's.
#include <cstdlib>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

// Makes malloc keep freed tensors for the next step. It would unmap them, and each step would fault them in again.
extern "C" void keep_freed_memory() {
#if defined(__GLIBC__)
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}
