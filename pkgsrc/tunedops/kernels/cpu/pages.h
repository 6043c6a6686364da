#pragma once
#include <sys/mman.h>

#include <cstdint>

// The allocator maps a block this large afresh each time, and faulting it in by 4 kB pages can
// take longer than the product. All of it is written, so large pages cost no more memory.
inline void advise_huge_pages(void* block, int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t page = 2 << 20;
  if (!block || bytes < 32 << 20) return;
  const uintptr_t first = ((uintptr_t)block + page - 1) & -page, end = ((uintptr_t)block + bytes) & -page;
  madvise((void*)first, end - first, MADV_HUGEPAGE);
#endif
}
